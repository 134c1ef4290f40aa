#include <array>

#include "data_fixture.h"

namespace keel::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Cases = std::vector<std::pair<std::string, std::string>>;

/// A token for each byte, six special ones, and two merges that can span the start of an answer.
struct ChatTokenizer final : Tokenizer {
  static constexpr std::array<std::string_view, 8> words{"<s>",        "</s>",  "<|im_start|>", "<|im_end|>",
                                                         "<|eot_id|>", "<end>", "\n\n",         ":("};
  static constexpr TokenId im_end = 259;
  static constexpr TokenId first_merge = 262;

  std::vector<TokenId> encode(std::string_view text) const override { return encode_with_offsets(text).ids; }

  Encoding encode_with_offsets(std::string_view text) const override {
    Encoding encoding;
    for (std::size_t at = 0; at < text.size(); encoding.ends.push_back(at)) {
      const auto word =
          std::ranges::find_if(words, [&](std::string_view one) { return text.substr(at).starts_with(one); });
      encoding.ids.push_back(word == words.end() ? static_cast<unsigned char>(text[at]) : 256 + (word - words.begin()));
      at += word == words.end() ? 1 : word->size();
    }
    return encoding;
  }

  std::string decode(std::span<const TokenId> ids, bool skip_special) const override {
    std::string text;
    for (const TokenId id : ids) {
      if (id < 256) text += static_cast<char>(id);
      if (id >= (skip_special ? first_merge : 256)) text += words.at(id - 256);
    }
    return text;
  }

  const SpecialTokens& special_tokens() const override { return special; }
  std::string fingerprint() const override { return "chat"; }

  SpecialTokens special{.prefix = {begin_token}, .end = end_token};
};

constexpr std::string_view two_turns = R"({"messages": [{"role": "system", "content": " S "},
  {"role": "user", "content": " a "}, {"role": "assistant", "content": " b "},
  {"role": "user", "content": "c"}, {"role": "assistant", "content": "d"}]})";
constexpr std::string_view one_turn = R"({"instruction": "q", "output": "r"})";

class Conversations : public DataTest {
 protected:
  Conversations() {
    options.seq_length = 400;
    options.tokenizer = [this]() -> const Tokenizer& { return chat_tokenizer; };
    options.tokenizer_path = [this] { return folder.path(); };
    use_parts({{"system", "S={content};"}, {"user", "U={content};"}, {"assistant", "A={content}"}});
  }

  void use_parts(std::map<std::string, std::string> parts) { options.chat_template = {"custom", std::move(parts)}; }

  void use_jinja(std::string_view text) {
    options.chat_template = {};
    folder.write("chat_template.jinja", text);
  }

  /// The first sample as text, with its labelled tokens between « and ».
  std::string shown(std::string_view records, const std::string& name = "data.jsonl") {
    const Sample sample = open(records, name)->sample(0);
    std::string text;
    bool labelled = false;
    for (std::size_t i = 0; i < sample.tokens.size(); ++i) {
      text += chat_tokenizer.decode({&sample.tokens[i], 1}, false);
      if (labelled != (sample.targets[i] != no_target)) text += (labelled = !labelled) ? "«" : "»";
      if (labelled) {
        EXPECT_EQ(sample.targets[i], sample.tokens.at(i + 1));
      }
    }
    return text;
  }

  ChatTokenizer chat_tokenizer;
};

TEST_F(Conversations, EveryKindOfRecordGivesTheSameSample) {
  const std::string wanted = "S=s;U=a;A=«b</s>»U=c\nd;A=«e</s>»";
  for (const char* record : {
           R"({"system": "s", "history": [["a", "b"]], "instruction": "c", "input": "d", "output": "e", "tools": ""})",
           R"({"conversations": [{"from": "system", "value": "s"}, {"from": "human", "value": "a"},
               {"from": "gpt", "value": "b"}, {"from": "human", "value": "c\nd"}, {"from": "gpt", "value": "e"}]})",
           R"({"system": "s", "text": null, "images": [], "messages": [{"role": "user", "content": "a"},
               {"role": "assistant", "content": "b", "tool_calls": null},
               {"role": "user", "content": [{"type": "text", "text": "c\n"}, "d"]}, {"role": "assistant", "content": "e"}]})",
       }) {
    EXPECT_EQ(shown(record), wanted) << record;
  }
  EXPECT_EQ(shown("System,History,Instruction,Output\ns,\"[[\"\"a\"\", \"\"b\"\"]]\",\"c\nd\",e", "data.csv"), wanted);
  EXPECT_EQ(shown(R"({"instruction": "", "input": "q", "output": "r", "system": "", "history": null})"),
            "U=q;A=«r</s>»");
}

TEST_F(Conversations, ColumnsRenameFieldsAndRoles) {
  source = {.format = RecordFormat::alpaca, .columns = {{"prompt", "Q"}, {"query", ""}, {"response", "A"}}};
  EXPECT_EQ(shown(R"({"Q": "q", "input": "no", "A": "r", "system": "s", "text": "no"})"), "S=s;U=q;A=«r</s>»");
  EXPECT_THAT(refusal(one_turn), HasSubstr(R"(no "Q" field; it has "instruction", "output")"));
  source = {.columns = {
                {"messages", "chat"}, {"role_tag", "who"}, {"content_tag", "said"}, {"user_tag", "me"}, {"tools", ""}}};
  EXPECT_EQ(shown(R"({"chat": [{"who": "me", "said": "q"}, {"who": "gpt", "said": "r"}], "tools": "x"})"),
            "U=q;A=«r</s>»");
  EXPECT_THAT(refusal(R"({"chat": [{"who": "human", "said": "q"}]})"), HasSubstr(R"(unknown role "human")"));
}

TEST_F(Conversations, TheTextFormatTakesThePromptAlone) {
  const char* both = R"({"text": "t", "instruction": "q", "input": "i", "output": "r"})";
  EXPECT_EQ(shown(both), "<s>«t</s>»");
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("no conversation, so data.template has no effect")));
  source.format = RecordFormat::text;
  EXPECT_EQ(shown(both), "<s>«t</s>»");
  EXPECT_EQ(shown(R"({"instruction": "q", "input": "i", "output": "r"})"), "<s>«q\ni</s>»");
  EXPECT_EQ(shown(two_turns), "<s>« a </s>»");
  EXPECT_EQ(shown("one \"1\"\r\n\r\ntwo", "data.txt"), "<s>«one \"1\"</s><s>two</s>»");
  source.columns = {{"prompt", "output"}, {"query", ""}};
  EXPECT_EQ(shown(both), "<s>«r</s>»");
  source = {.format = RecordFormat::alpaca};
  EXPECT_THAT(refusal("words", "data.txt"), HasSubstr("is plain text"));
}

TEST_F(Conversations, WhatCannotBeTrainedOnIsRefusedByName) {
  const auto after_user = [](const std::string& message) {
    return R"({"messages": [{"role": "user", "content": "q"}, )" + message + "]}";
  };
  const Cases cases{
      {after_user(R"({"role": "user", "content": "q"})"), "messages[1] is out of order: an assistant's"},
      {after_user(R"({"role": "system", "content": "q"})"), "messages[1] is out of order"},
      {R"({"conversations": [{"from": "gpt", "value": "r"}]})", "conversations[0] is out of order: a user's"},
      {after_user(R"({"role": "tool", "content": "q"})"), R"(role "tool", and keel does not train tool calls)"},
      {after_user(R"({"role": "assistant", "content": null, "tool_calls": [{}]})"), R"(has "tool_calls")"},
      {after_user(R"({"role": "assistant", "content": [{"type": "image_url"}]})"), R"(type "image_url")"},
      {after_user(R"({"role": "assistant", "content": 3})"), "is 3, not a string"},
      {after_user(R"({"role": "assistant", "content": "r", "weight": 0.5})"), "weight 0.5"},
      {after_user(R"({"role": "assistant", "content": "r", "reasoning_content": "x"})"), "reasoning_content"},
      {after_user(R"({"role": "assistant"})"), R"(messages[1] has no "content")"},
      {after_user(R"({"content": "r"})"), R"(messages[1] has no "from" or "role")"},
      {after_user(R"("r")"), R"(messages[1] is "r")"},
      {R"({"messages": "[{'role': 'user'}]"})", "Write it as JSON"},
      {R"({"messages": [], "tools": [{}]})", R"(has "tools")"},
      {R"({"conversations": [], "image": "cat.png"})", "has an image, but the model takes only text"},
      {R"({"instruction": "q", "response": "r"})", R"(no "output" field)"},
      {R"({"instruction": "q", "Input": "i", "output": "r"})", "lower case"},
      {R"({"instruction": "q", "output": "r", "history": [["a"]]})", "history[0] is"},
  };
  for (const auto& [record, cause] : cases) {
    EXPECT_THAT(refusal(std::string(one_turn) + "\n" + record), AllOf(HasSubstr("data.jsonl:2: "), HasSubstr(cause)));
  }
}

TEST_F(Conversations, EmptyAndMissingAnswersAreUnusable) {
  const std::string records = std::string(one_turn) + R"(
    {"instruction": "q", "output": null}
    {"instruction": "q", "output": "r", "history": [["a", " "]]}
    {"messages": [{"role": "user", "content": "q"}]}
    {"messages": []})";
  EXPECT_EQ(open(records)->size(), 1);
  EXPECT_THAT(reporter.warnings, ElementsAre(EndsWith("data.jsonl:2, 3, 4"), EndsWith("data.jsonl:5")));
  options.last_answer_only = true;
  EXPECT_EQ(open(records)->size(), 2);
  options.unusable = Unusable::keep;
  EXPECT_EQ(open(records)->size(), 4);
  options.unusable = Unusable::refuse;
  EXPECT_THAT(refusal(records), HasSubstr("data.jsonl:2: "));
}

TEST_F(Conversations, SettingsChooseTheLabelsAndTheSystemMessage) {
  options.system = "x";
  EXPECT_EQ(shown(one_turn), "S=x;U=q;A=«r</s>»");
  EXPECT_EQ(shown(two_turns), "S= S ;U= a ;A=« b </s>»U=c;A=«d</s>»");
  EXPECT_EQ(shown(R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "weight": 0},
                      {"role": "user", "content": "c"}, {"role": "assistant", "content": "d"}]})"),
            "S=x;U=a;A=b</s>U=c;A=«d</s>»");
  options.last_answer_only = true;
  EXPECT_EQ(shown(two_turns), "S= S ;U= a ;A= b </s>U=c;A=«d</s>»");
  options.last_answer_only = false;
  options.train_on_prompt = true;
  EXPECT_EQ(shown(two_turns), "S«= S ;U= a ;A= b </s>U=c;A=d</s>»");
  EXPECT_THAT(reporter.warnings, IsEmpty());
  EXPECT_EQ(shown(R"({"prompt": "p", "text": "t"})"), "<s>«pt</s>»");
}

TEST_F(Conversations, TurnsShareTheBudgetAsInLlamaFactory) {
  const auto cut = [&](const char* prompt, const char* answer) {
    return shown(fmt::format(R"({{"instruction": "{}", "output": "{}"}})", prompt, answer));
  };
  options.truncate = Truncation::turns;
  options.seq_length = 16;
  EXPECT_EQ(cut("0123456789abcdef", "xyz"), "U=0123456789«xyz</s>»");
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("truncated 1 record to 16 tokens, with no label lost")));
  EXPECT_EQ(cut("q", "0123456789abcdef"), "U=q;A=«0123456789»");
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("which cut off labelled ones")));
  EXPECT_EQ(cut("0123456789", "0123456789abcdefghi"), "U=01234«012345678»");
  options.seq_length = 23;
  EXPECT_EQ(shown(two_turns), "S= S ;U= a ;A=« b </s>»U=c«d</s>»");
  options.seq_length = 18;
  options.last_answer_only = true;
  EXPECT_EQ(shown(two_turns), "S= S ; b </s>U=c;A=«d</s>»");
}

TEST_F(Conversations, NamedTemplates) {
  const auto header = [](const char* role) { return fmt::format("<|start_header_id|>{}<|end_header_id|>\n\n", role); };
  const Cases cases{
      {"chatml",
       "<|im_start|>system\n S <|im_end|>\n<|im_start|>user\n a <|im_end|>\n<|im_start|>assistant\n« b <|im_end|>»\n"
       "<|im_start|>user\nc<|im_end|>\n<|im_start|>assistant\n«d<|im_end|>»\n"},
      {"llama2", "<s>[INST] <<SYS>>\n S \n<</SYS>>\n\n a [/INST]« b </s>»<s>[INST] c [/INST]« d </s>»"},
      {"llama3", "<s>" + header("system") + "S<|eot_id|>" + header("user") + "a<|eot_id|>" + header("assistant") +
                     "«b<|eot_id|>»" + header("user") + "c<|eot_id|>" + header("assistant") + "«d<|eot_id|>»"},
      {"mistral", "<s>[INST]  S \n\n a [/INST]«  b </s>»[INST] c[/INST]« d</s>»"},
      {"default", "System:  S </s>\nHuman:  a </s>\nAssistant:« b </s>\n»Human: c</s>\nAssistant:«d</s>\n»"},
  };
  for (const auto& [name, wanted] : cases) {
    options.chat_template = {name};
    EXPECT_EQ(shown(two_turns), wanted);
  }
  options.chat_template = {"qwen"};
  EXPECT_THAT(shown(one_turn), HasSubstr("system\nYou are Qwen, created by Alibaba Cloud."));
  EXPECT_EQ(open(one_turn)->stop_token(), ChatTokenizer::im_end);
  options.system = "";
  EXPECT_TRUE(shown(one_turn).starts_with("<|im_start|>user\nq"));
  EXPECT_EQ(open(R"({"text": "t"})")->stop_token(), std::nullopt);
}

TEST_F(Conversations, ATokenThatSpansTheStartOfAnAnswerIsLabelled) {
  options.chat_template = {"chatml"};
  EXPECT_THAT(shown(R"({"instruction": "q", "output": "\nr"})"), EndsWith("assistant«\n\nr<|im_end|>»\n"));
  // LLaMA-Factory tokenises the answer alone.
  options.chat_template = {"default"};
  EXPECT_THAT(shown(R"j({"instruction": "q", "output": "(r)"})j"), EndsWith("Assistant:«(r)</s>\n»"));
}

TEST_F(Conversations, CustomTemplatesAreChecked) {
  use_parts({{"prefix", "{bos}{ x }"},
             {"system", "[{content}]"},
             {"user", "U{system}{content}"},
             {"assistant", "A{content}."},
             {"stop", "<end>"},
             {"separator", "|"}});
  EXPECT_EQ(shown(two_turns), "<s>{ x }U[ S ] a A« b .<end>»|UcA«d.<end>»");
  use_parts({{"user", "U{content}"}, {"assistant", "A{content}<end>\n"}});
  EXPECT_EQ(shown(one_turn), "UqA«r<end>»\n");
  EXPECT_THAT(refusal(two_turns), HasSubstr("data.jsonl:1: the conversation has a system message"));
  const auto refusal_with = [&](const std::string& key, const std::string& text) {
    use_parts({{"user", "{content}"}, {"assistant", "{content}"}});
    options.chat_template.parts[key] = text;
    return refusal(one_turn);
  };
  EXPECT_THAT(refusal_with("user", "U"), HasSubstr("data.template.user has no {content}"));
  EXPECT_THAT(refusal_with("user", "{{content}}"), HasSubstr("single braces"));
  EXPECT_THAT(refusal_with("user", "{content}{content}"), HasSubstr("cannot have {content}"));
  EXPECT_THAT(refusal_with("prefix", "{begin}"), HasSubstr("cannot have {begin}"));
  EXPECT_THAT(refusal_with("stop", "###"), HasSubstr("not one token"));
  use_parts({{"user", "{content}"}});
  EXPECT_THAT(refusal(one_turn), HasSubstr("no `assistant` part"));
}

TEST_F(Conversations, TheModelsOwnTemplateIsLearnt) {
  use_jinja(R"({{ bos_token }}
{%- if messages[0].role != 'system' %}{% set messages = [{'role': 'system', 'content': 'Be kind'}] + messages %}{% endif %}
{% for m in messages %}
  {# A line for each. #}
{{ m.role | upper }}: {{ m.content | trim if m.role == 'user' else m.content }}<end>
{% endfor %}
{{ 'ASSISTANT:' if add_generation_prompt }})");
  EXPECT_EQ(shown(two_turns),
            "<s>SYSTEM:  S <end>\nUSER: a<end>\nASSISTANT:«  b <end>»\nUSER: c<end>\nASSISTANT:« d<end>»\n");
  EXPECT_EQ(shown(one_turn), "<s>SYSTEM: Be kind<end>\nUSER: q<end>\nASSISTANT:« r<end>»\n");
  EXPECT_EQ(open(one_turn)->stop_token(), 261);
  options.system = "";
  EXPECT_EQ(shown(one_turn), "<s>USER: q<end>\nASSISTANT:« r<end>»\n");
}

TEST_F(Conversations, WithoutAGenerationPromptTheRolesNameIsStillNotLabelled) {
  use_jinja("{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}");
  EXPECT_EQ(shown(one_turn), "user: q<end>assistant:« r<end>»");
}

TEST_F(Conversations, OnlyTheLastAnswerKeepsItsThinkBlock) {
  use_jinja(R"({% for m in messages %}
{% set parts = m.content.split('</think>') if m.role == 'assistant' and not m.reasoning_content else [m.content] %}
{% set why = parts[0].split('<think>')[-1] if parts[1] is defined else m.reasoning_content or '' %}
{% set thinks = loop.last and m.role == 'assistant' %}
{{ m.role }}:{{ '<think>\n' + why.strip('\n') + '\n</think>' if thinks }}
{{- parts[-1].lstrip('\n') if thinks or parts[1] is defined else parts[0] }}{{ eos_token if thinks else '<end>' }}
{%- endfor %}{{ 'assistant:' if add_generation_prompt }})");
  EXPECT_EQ(
      shown(R"({"history": [["a", "<think>x</think>\nb"]], "instruction": "c", "output": "<think>\ny</think>\nd"})"),
      "user:a<end>assistant:«b<end>»user:c<end>assistant:«<think>\ny\n</think>d</s>»");
  EXPECT_THAT(shown(R"({"messages": [{"role": "user", "content": "q"},
                        {"role": "assistant", "content": "r", "reasoning_content": "y"}]})"),
              EndsWith("«<think>\ny\n</think>r</s>»"));
}

TEST_F(Conversations, TheTemplateIsFoundInTheTokenizersSettings) {
  options.chat_template = {};
  EXPECT_THAT(refusal(one_turn), HasSubstr("has no chat template. Set data.template"));
  const std::string text = R"("{{ bos_token }}{% for m in messages %}{{ m.content + eos_token }}{% endfor %}")";
  for (const std::string& given :
       {text, R"([{"name": "rag", "template": ""}, {"name": "default", "template": )" + text + "}]"}) {
    folder.write("tokenizer_config.json", R"({"bos_token": null, "chat_template": )" + given + "}");
    EXPECT_EQ(shown(one_turn), "q</s>«r</s>»");
  }
}

TEST_F(Conversations, WhatTheModelsTemplateLosesOrRefusesIsSaid) {
  use_jinja("{% for m in messages if m.role != 'system' %}{{ m.content.split('~')[-1] }};{% endfor %}");
  EXPECT_EQ(shown(two_turns), " a ;« b ;»c;«d;»");
  EXPECT_THAT(reporter.warnings,
              ElementsAre(HasSubstr("generation will not stop"), HasSubstr("leaves out the system message")));
  EXPECT_THAT(refusal(R"({"instruction": "q", "output": "a~b"})"), HasSubstr("data.jsonl:1: a message holds `~`"));
  use_jinja(
      "{% for m in messages %}{{ raise_exception('no') if m.role == 'system' else m.content + eos_token }}{% endfor "
      "%}");
  EXPECT_THAT(refusal(two_turns), HasSubstr("has a system message"));
}

TEST_F(Conversations, ATemplateThatIsNotUnderstoodIsRefused) {
  const Cases cases{
      {"{% for m in messages %}{{ loop.index }}{{ m.content }}{% endfor %}", "depends on more than"},
      {"{{ messages[-1].content }}", "does not print each message"},
      {"{% for m in messages %}", "ends inside a block"},
  };
  for (const auto& [text, cause] : cases) {
    use_jinja(text);
    EXPECT_THAT(refusal(one_turn),
                AllOf(HasSubstr("chat_template.jinja: "), HasSubstr(cause), HasSubstr("data.template")));
  }
}

TEST_F(Conversations, AConversationAfterOtherRecordsIsStillFound) {
  const auto dataset = open(R"({"input_ids": [1, 2]} {"text": "t"})" + std::string(one_turn));
  EXPECT_EQ(dataset->size(), 3);
  EXPECT_EQ(dataset->stop_token(), end_token);
  EXPECT_THAT(reporter.notes, Contains(EndsWith("conversations follow data.template")));
}

}  // namespace
}  // namespace keel::testing
