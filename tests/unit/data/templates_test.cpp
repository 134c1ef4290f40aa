// Conversations under a model's own template: tools, reasoning, and turns that it rewrites.
#include "base/text.h"
#include "conversations_fixture.h"
#include "data/chat/conversation_encoder.h"
#include "data/jinja/json.h"

namespace keel::testing {
namespace {

class Templates : public Conversations {
 protected:
  /// A template that prints `body` between a role and <end>.
  void use_turns(const std::string& body, const std::string& opening = "") {
    use_jinja(opening + "{% for m in messages %}{{ m.role }}:" + body +
              "<end>{% endfor %}{{ 'assistant:' if add_generation_prompt }}");
  }

  /// From "uaua" and the like. Each message's text is its number.
  static std::string with_roles(std::string_view roles) {
    std::vector<std::string> messages;
    for (const char role : roles) {
      messages.push_back(fmt::format(R"({{"role": "{0}", "content": "m{1}", "thinking": "t{1}"}})",
                                     role == 'u'   ? "user"
                                     : role == 'a' ? "assistant"
                                                   : "system",
                                     messages.size()));
    }
    return R"({"messages": [)" + join(messages, ", ") + "]}\n";
  }

  const std::string calls =
      "{{ m.content or '' }}{% for c in m.tool_calls or [] %}[{{ c.function.name }} {{ c.function.arguments | tojson "
      "}}]"
      "{% endfor %}";
  const std::string openai_call = R"({"tools": [{"type": "function", "function": {"name": "f"}}], "messages": [
    {"role": "user", "content": "q"}, {"role": "assistant", "content": null, "tool_calls": [
      {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{\"x\":1}"}}]},
    {"role": "tool", "tool_call_id": "1", "content": "7"}, {"role": "assistant", "content": "r"}]})";
};

TEST_F(Templates, EveryFormOfToolCallGivesTheSameSample) {
  use_turns(calls, "{% for tool in tools or [] %}({{ tool.function.name }}){% endfor %}");
  for (const std::string& record :
       std::vector<std::string>{openai_call,
                                R"({"tools": "[{\"name\": \"f\"}]", "messages": [{"role": "user", "content": "q"},
               {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"x": 1}}]},
               {"role": "tool", "content": 7}, {"role": "assistant", "content": "r"}]})",
                                R"({"functions": [{"name": "f"}], "messages": [{"role": "user", "content": "q"},
               {"role": "assistant", "content": null, "function_call": {"name": "f", "arguments": "{\"x\": 1}"}},
               {"role": "function", "content": "7"}, {"role": "assistant", "content": "r"}]})",
                                R"({"tools": "[{\"name\": \"f\"}]", "conversations": [{"from": "human", "value": "q"},
               {"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": 1}}"},
               {"from": "observation", "value": "7"}, {"from": "gpt", "value": "r"}]})"}) {
    EXPECT_EQ(shown(record), R"((f)user:q<end>assistant:«[f {"x": 1}]<end>»tool:7<end>assistant:«r<end>»)") << record;
    EXPECT_THAT(reporter.warnings, IsEmpty());
  }
}

TEST_F(Templates, TextMayPrecedeTaggedCalls) {
  use_turns(calls);
  EXPECT_THAT(shown(R"({"conversations": [{"from": "human", "value": "q"}, {"from": "function_call", "value":
                        "Wait.\n<tool_call>{\"name\": \"f\"}</tool_call>\n<tool_call>{\"name\": \"g\"}</tool_call>"}]})"),
              EndsWith("«Wait.[f {}][g {}]<end>»"));
}

TEST_F(Templates, AMessageTakesTheFormThatItsTemplateCanPrint) {
  use_turns(
      "{{ m.content + '' }}{% for c in m.tool_calls or [] %}{{ c.id + c.function.name + c.function.arguments }}"
      "{% endfor %}");
  EXPECT_THAT(shown(R"({"conversations": [{"from": "human", "value": "q"},
                        {"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": 1}}"}]})"),
              EndsWith(R"(«call00000f{"x": 1}<end>»)"));
  use_turns("{% for part in m.content %}{{ part.text }}.{% endfor %}");
  EXPECT_EQ(shown(R"({"messages": [{"role": "user", "content": [{"type": "text", "text": "a"}, "b"]},
                      {"role": "assistant", "content": "r"}]})"),
            "user:a.b.<end>assistant:«r.<end>»");
}

TEST_F(Templates, CallsThatTheTemplateDropsAreNotTrainedAsSilence) {
  use_turns("{{ m.content }}");
  EXPECT_THAT(refusal(openai_call), AllOf(HasSubstr("leaves out the record's tool calls"), HasSubstr("chatml")));
  EXPECT_EQ(open(openai_call + "\n" + std::string(one_turn))->size(), 1);
}

TEST_F(Templates, OneDroppedCallIsSeenBesideAnotherOfTheSameTool) {
  const auto lost_in = [&](const std::string& body, const char* content, bool has_two) {
    use_turns(body);
    const ConversationEncoder encoder(options, chat_tokenizer, end_token);
    const jinja::Value call = jinja::from_json(R"({"function": {"name": "f", "arguments": {}}})");
    const auto calling = [&](const char* text, std::size_t count) {
      return Message{"assistant", jinja::text(text), {{"tool_calls", jinja::list(jinja::Values(count, call))}}, true};
    };
    const Message question{"user", jinja::text("q")};
    return encoder.encode({{question, calling(content, has_two ? 2 : 1), question, calling("", 1)}}).omitted.call;
  };
  const std::string first = "{% if m.tool_calls %}{{ m.tool_calls[0].function | tojson }}{% endif %}";
  EXPECT_TRUE(lost_in("{{ m.content or '' }}" + first, "", true));
  EXPECT_FALSE(lost_in("{{ m.content or '' }}" + first, "so", false));
  EXPECT_TRUE(lost_in("{% if m.content %}{{ m.content }}{% else %}" + first + "{% endif %}", "so", false));
  EXPECT_FALSE(lost_in(calls, "so", true));
}

TEST_F(Templates, AMarkerThatOnlyThePromptHasTakesNothingFromTheAnswer) {
  use_jinja(
      "{% for m in messages %}{{ m.role }}:{{ m.content }}<end>{% endfor %}"
      "{{ 'assistant:<|im_start|>' if add_generation_prompt }}");
  EXPECT_EQ(shown(R"({"instruction": "q", "output": "<b>"})"), "user:q<end>assistant:«<b><end>»");
}

TEST_F(Templates, ReasoningIsAFieldOrAPartAsTheTemplateReadsIt) {
  const auto record = [](const std::string& answer) {
    return R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": )" + answer + "}]}";
  };
  const std::string thought = R"({"type": "thinking", "thinking": "so"})";
  const std::string text = R"({"type": "text", "text": "r"})";
  for (const char* body :
       {"{{ '[' + m.reasoning_content + ']' if m.reasoning_content }}{{ m.content }}",
        "{% if m.content is string %}{{ m.content }}{% else %}"
        "{% for p in m.content %}{{ '[' + p.thinking + ']' if p.thinking else p.text }}{% endfor %}{% endif %}"}) {
    use_turns(body);
    for (const std::string& answer :
         {fmt::format("[{}, {}]", thought, text), std::string(R"("r", "reasoning_content": "so")")})
      EXPECT_EQ(shown(record(answer)), "user:q<end>assistant:«[so]r<end>»") << body << answer;
  }
  EXPECT_THAT(reporter.warnings, IsEmpty());
  EXPECT_THAT(refusal(record(fmt::format("[{}, {}]", text, thought))), HasSubstr("first in an answer"));
  EXPECT_THAT(refusal(record(fmt::format(R"([{}], "reasoning_content": "too")", thought))), HasSubstr("has both"));
}

TEST_F(Templates, ARecordsVariablesAndDocumentsReachTheTemplate) {
  use_turns("{{ m.name }}{{ m.content }}", "{{ tone }}{{ documents[0].text if documents }}|");
  options.template_kwargs = {{"tone", R"("dry")"}, {"odd", "null"}};
  EXPECT_EQ(shown(one_turn), "dry|user:q<end>assistant:«r<end>»");
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("data.template_kwargs.odd has no effect")));
  EXPECT_EQ(shown(R"({"chat_template_kwargs": {"tone": "warm"}, "documents": [{"text": "D"}], "messages": [
                      {"role": "user", "name": "N", "content": "q"}, {"role": "assistant", "content": "r"}]})"),
            "warmD|user:Nq<end>assistant:«r<end>»");
}

TEST_F(Templates, AnAnswerThatLaterTurnsRewriteIsASampleOfItsOwn) {
  use_turns("{{ '[' ~ m.thinking ~ ']' if loop.last and m.role == 'assistant' }}{{ m.content }}");
  EXPECT_THAT(all_shown(with_roles("uaua")),
              ElementsAre("user:m0<end>assistant:«[t1]m1<end>»",
                          "user:m0<end>assistant:m1<end>user:m2<end>assistant:«[t3]m3<end>»"));
  EXPECT_THAT(reporter.warnings, IsEmpty());
  EXPECT_THAT(reporter.notes, Contains(::testing::ContainsRegex("lengths in tokens: [0-9]+ .1 record.$")));
  options.seq_length = 30;
  EXPECT_THAT(all_shown(with_roles("uauaua")), ElementsAre("user:m0<end>assistant:«[t1]m1<end>»"));
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("which cut off labelled ones")));
}

TEST_F(Templates, AnAnswerFollowsThePromptThatGenerationWouldGive) {
  use_jinja(
      "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[{{ messages[0].content ~ ' ' if "
      "loop.last and messages[0].role == 'system' }}{{ m.content }}]{% else %} {{ m.content }}</s>{% endif %}"
      "{% endfor %}");
  EXPECT_THAT(all_shown(with_roles("suaua")), ElementsAre("[m0 m1]« m2</s>»", "[m1] m2</s>[m0 m3]« m4</s>»"));
}

TEST_F(Templates, GenerationMarksDecideTheLabels) {
  use_turns(
      "{% if m.role == 'assistant' %}{% generation %}{{ m.thinking }}{% endgeneration %}-{% generation %}"
      "{{ m.content }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}");
  EXPECT_EQ(shown(with_roles("uaua")), "user:m0<end>assistant:«t1»-«m1»<end>user:m2<end>assistant:«t3»-«m3»<end>");
  options.last_answer_only = true;
  EXPECT_EQ(shown(with_roles("uaua")), "user:m0<end>assistant:t1-m1<end>user:m2<end>assistant:«t3»-«m3»<end>");
}

TEST_F(Templates, AnAnswerWithNoStopTokenPredictsTheNextTurns) {
  use_jinja(
      "{% for m in messages %}{{ '<|im_start|>' if m.role == 'user' else '<end>' }}{{ m.content }}{% endfor %}"
      "{{ '<end>' if add_generation_prompt }}");
  const std::string record = with_roles("uaua");
  EXPECT_EQ(shown(record), "<|im_start|>m0<end>«m1<|im_start|>»m2<end>«m3<|im_start|>»");
  EXPECT_EQ(open(record)->sample(0).tokens.back(), '3');
  EXPECT_THAT(open(record)->stop_tokens(), ElementsAre(258));
}

TEST_F(Templates, AnyOrderOfRolesThatTheTemplateRendersIsTrained) {
  use_turns(
      "{{ raise_exception('two questions') if m.role == 'user' and loop.previtem and loop.previtem.role == 'user' }}"
      "{{ m.content }}");
  EXPECT_THAT(all_shown(with_roles("au") + with_roles("uua") + with_roles("uasa")),
              ElementsAre("assistant:«m0<end>»user:m1<end>",
                          "user:m0<end>assistant:«m1<end>»system:m2<end>assistant:«m3<end>»"));
  EXPECT_THAT(reporter.warnings, Contains(AllOf(HasSubstr("template refuses"),
                                                HasSubstr("data.jsonl:2 (it raises the error \"two questions"))));
}

TEST_F(Templates, WhatTheTemplateLeavesOutIsNamed) {
  use_turns("{{ m.content if m.role != 'system' }}{{ m.reasoning_content }}");
  open(with_roles("sua"));
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("leaves out the system message"),
                                             HasSubstr(R"(an answer's "thinking", as it reads "reasoning_content")")));
}

TEST_F(Templates, ALongConversationIsSearchedAWindowAtATime) {
  use_turns("{{ m.content }}");
  std::string roles;
  std::string wanted;
  for (int turn = 0; turn < 3000; ++turn) {
    roles += "ua";
    wanted += fmt::format("user:m{}<end>assistant:«m{}<end>»", 2 * turn, 2 * turn + 1);
  }
  options.seq_length = 30;
  EXPECT_EQ(shown(with_roles(roles)), "user:m0<end>assistant:«m1<end>»user:m2<end>a");
  options.seq_length = 100'000;
  EXPECT_EQ(shown(with_roles(roles)), wanted);
}

TEST_F(Templates, RewrittenAnswersKeepTheirFlagsAndTheirQuestions) {
  use_turns("{{ '[' ~ m.thinking ~ ']' if loop.last and m.role == 'assistant' }}{{ m.content }}");
  options.train_on_prompt = true;
  EXPECT_EQ(shown(R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "weight": 0},
                      {"role": "user", "content": "c"}, {"role": "assistant", "content": "d"}]})"),
            "u«ser:a<end>assistant:»b<end>«user:c<end>assistant:[]d<end>»");
  options.train_on_prompt = false;
  options.last_answer_only = true;
  options.truncate = Truncation::turns;
  options.seq_length = 25;
  EXPECT_EQ(shown(with_roles("uauaua")), "user:m4<end>assistant:«[t5]m5<end>»");
}

TEST_F(Templates, OmissionsAreSeenInAnyScript) {
  use_turns("{{ m.content if m.role != 'system' }}");
  open(R"({"system": "请简短回答", "instruction": "q", "output": "r"})");
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("leaves out the system message")));
}

TEST_F(Templates, TheDefaultSystemMessageTakesTheFormThatTheTemplateCanPrint) {
  use_turns("{% for part in m.content %}{{ part.text }}{% endfor %}");
  options.system = "s";
  EXPECT_EQ(shown(one_turn), "system:s<end>user:q<end>assistant:«r<end>»");
}

}  // namespace
}  // namespace keel::testing
