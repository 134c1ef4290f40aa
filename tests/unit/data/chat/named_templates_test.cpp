#include "data/chat/named/named_templates.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "data/chat/named/llama_factory_table.h"
#include "data/jinja/json.h"
#include "data/jinja/template.h"

// tests/heavy_peers/test_llama_factory_templates.py compares with LLaMA-Factory's own code.
namespace keel {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr const char* padded_turns = R"([{"role": "user", "content": " q "}, {"role": "assistant", "content": "  x\n"},
    {"role": "user", "content": "r"}, {"role": "assistant", "content": "y"}])";
constexpr const char* thinking_turns = R"([{"role": "user", "content": "q"},
    {"role": "assistant", "content": "<think>\nso\n</think>\n\nx"},
    {"role": "user", "content": "r"}, {"role": "assistant", "content": "y"}])";
constexpr const char* calling_turns = R"([{"role": "user", "content": "q"},
    {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"é": 1}}}]},
    {"role": "tool", "content": "2"}, {"role": "assistant", "content": "y"}])";
constexpr const char* with_tool = R"({"tools": [{"type": "function", "function": {"name": "f"}}]})";

/// With what is labelled between « and », and ¦ where the text is tokenised in pieces.
std::string written(const std::string& name, const char* messages, const char* more = "{}") {
  jinja::Members variables = jinja::from_json(more).members();
  variables.insert(variables.end(), {{"messages", jinja::from_json(messages)},
                                     {"bos_token", jinja::text("<s>")},
                                     {"eos_token", jinja::text("</s>")},
                                     {"cut", jinja::text("\1")}});
  auto [text, marks] = jinja::Template(named_template({name}).source).render(variables);
  for (; !marks.empty(); marks.pop_back()) text.insert(marks.back().second, "»").insert(marks.back().first, "«");
  std::string shown;
  for (const char byte : text) {
    if (byte != '\1') shown += byte;
    if (byte == '\1' && !shown.empty() && !shown.ends_with("¦")) shown += "¦";
  }
  return shown;
}

TEST(NamedTemplates, LlamaFactorysTrimNothingAndTokeniseEachPartApart) {
  EXPECT_EQ(written("llama_factory.llama2", padded_turns),
            "<s>¦[INST]  q  [/INST]¦«  x\n¦</s>¦»¦<s>¦[INST] r [/INST]¦«y¦</s>¦»");
  EXPECT_THAT(written("llama_factory.vicuna", padded_turns),
              EndsWith("questions.¦USER:  q  ASSISTANT:¦«  x\n¦</s>¦»¦USER: r ASSISTANT:¦«y¦</s>¦»"));
  EXPECT_THAT(written("llama_factory.llama3", padded_turns), HasSubstr("<|end_header_id|>\n\n¦«  x\n<|eot_id|>»"));
  EXPECT_THAT(written("llama_factory.chatml", padded_turns), EndsWith("assistant\n¦«y<|im_end|>\n»"));
}

TEST(NamedTemplates, EveryAnswerOfLlamaFactorysQwen3Thinks) {
  const auto answers = [](const std::string& first, const std::string& second) {
    const std::string asking = "<|im_end|>\n<|im_start|>assistant\n¦";
    return "<|im_start|>user\nq" + asking + first + "<|im_end|>\n»¦<|im_start|>user\nr" + asking + second +
           "<|im_end|>\n»";
  };
  const std::string thought = "«<think>\nso\n</think>\n\nx";
  const std::string empty = "<think>\n\n</think>\n\n¦";
  const auto with = [](const char* more) { return written("llama_factory.qwen3", thinking_turns, more); };
  EXPECT_EQ(with("{}"), answers(thought, "«" + empty + "y"));
  EXPECT_EQ(with(R"({"enable_thinking": false})"), answers(empty + "«x", empty + "«y"));
  EXPECT_EQ(with(R"({"enable_thinking": null})"), answers(thought, empty + "«y"));
  EXPECT_EQ(with(R"({"preserve_thinking": false})"), answers("«x", "«" + empty + "y"));
}

TEST(NamedTemplates, LlamaFactorysToolFormats) {
  EXPECT_THAT(
      written("llama_factory.default", calling_turns, with_tool),
      AllOf(HasSubstr("> Tool Name: f\n"), HasSubstr("«Action: f\nAction Input: {\"é\": 1}¦</s>¦\n»¦Human: 2¦")));
  EXPECT_THAT(written("llama_factory.qwen", calling_turns, R"({"tool_format": "llama3"})"),
              HasSubstr("«{\"name\": \"f\", \"parameters\": {\"é\": 1}}¦<|im_end|>¦»"));
  EXPECT_THAT([] { written("llama_factory.qwen", calling_turns, R"({"tool_format": "glm4"})"); },
              ThrowsMessage<Error>(HasSubstr("tool_format must be one of")));
}

TEST(NamedTemplates, LlamaFactorysTakeTheirFamilysThoughtsAndCalls) {
  EXPECT_THAT(written("llama_factory.gemma4", calling_turns, with_tool),
              AllOf(HasSubstr("declaration:f{description:<|\"|><|\"|>}<turn|>"),
                    HasSubstr("«<|channel>thought\n<channel|>¦<|tool><|tool_call>call:f{é:1}<tool_call|><tool|>»")));
  EXPECT_THAT(written("llama_factory.qwen3_5_nothink", calling_turns, with_tool),
              AllOf(HasSubstr("<tools>\n{\"name\": \"f\"}\n</tools>"),
                    HasSubstr("«<tool_call>\n<function=f>\n<parameter=é>\n1\n</parameter>\n</function>\n")));
  EXPECT_THAT(written("llama_factory.glm4_7", calling_turns, with_tool),
              HasSubstr("«</think>¦\n<tool_call>f\n<arg_key>é</arg_key>\n<arg_value>1</arg_value>»"));
  EXPECT_THAT(written("llama_factory.phi4_mini", calling_turns, with_tool),
              HasSubstr(R"(<|system|><|tool|>[{"name": "f"}]<|/tool|><|end|>)"));
}

TEST(NamedTemplates, EachOfLlamaFactorysLabelsEveryAnswer) {
  for (const LlamaFactoryTemplate& entry : llama_factory_templates()) {
    const std::string text = written("llama_factory." + std::string(entry.name), padded_turns);
    const std::string end = entry.prints_one_end ? "¦</s>¦$" : "$";
    EXPECT_THAT(text, ::testing::ContainsRegex(" q .*«.*  x\n.*».*«.*y.*»" + end)) << entry.name;
  }
  EXPECT_THAT([] { named_template({"llama_factory.gemma"}); }, ThrowsMessage<Error>(HasSubstr("qwen3_nothink")));
}

TEST(NamedTemplates, ToolsTakeTheirFamilysForm) {
  EXPECT_THAT(written("chatml", calling_turns, with_tool),
              AllOf(HasSubstr("<tools>\n{\"type\": \"function\", \"function\": {\"name\": \"f\"}}\n</tools>"),
                    HasSubstr("«<tool_call>\n{\"name\": \"f\", \"arguments\": {\"é\": 1}}\n</tool_call><|im_end|>»\n"
                              "<|im_start|>user\n<tool_response>\n2\n</tool_response><|im_end|>\n")));
  EXPECT_THAT(written("llama3", calling_turns, with_tool),
              HasSubstr("«{\"name\": \"f\", \"parameters\": {\"é\": 1}}<|eot_id|>»"
                        "<|start_header_id|>ipython<|end_header_id|>\n\n\"2\"<|eot_id|>"));
  EXPECT_EQ(written("mistral", calling_turns, with_tool),
            R"(<s>[AVAILABLE_TOOLS] [{"type": "function", "function": {"name": "f"}}][/AVAILABLE_TOOLS][INST] q[/INST])"
            R"(«[TOOL_CALLS] [{"name": "f", "arguments": {"é": 1}}]</s>»[TOOL_RESULTS] {"content": 2}[/TOOL_RESULTS])"
            "« y</s>»");
}

}  // namespace
}  // namespace keel
