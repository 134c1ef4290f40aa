#include "data/chat/generated_answers.h"

#include "../conversations_fixture.h"
#include "data/jinja/json.h"

namespace keel::testing {
namespace {

class GeneratedAnswers : public Conversations {
 protected:
  /// A template that prints `answer` for the assistant's messages.
  ChatTemplate chat_with(const std::string& answer) {
    use_jinja("{% for m in messages %}{{ m.role }}:{% if m.role == 'assistant' %}" + answer +
              "{% else %}{{ m.content }}{% endif %}</s>{% endfor %}{{ 'assistant:' if add_generation_prompt }}");
    return ChatTemplate::find({}, folder.path(), ChatTokens(folder.path(), chat_tokenizer, end_token)).value();
  }

  static std::string as_json(const Message& message) {
    return jinja::to_json(with_member(jinja::dict(message.fields), "content", message.content));
  }

  const jinja::Value tools = jinja::from_json(R"([{"name": "tide"}, {"function": {"name": "low_tide"}}])");
};

TEST_F(GeneratedAnswers, ReasoningGoesIntoTheFieldThatTheTemplateReads) {
  const ChatTemplate chat =
      chat_with("{{ 'think<|im_start|>' + m.thinking + '<end>' if m.thinking }}say<|im_start|>{{ m.content }}");
  const auto read = [&](const char* text) { return as_json(read_answer(chat, text)); };
  EXPECT_EQ(read("think<|im_start|>so<end>say<|im_start|> yes"), R"({"thinking": "so", "content": " yes"})");
  EXPECT_EQ(read("say<|im_start|>a<end>b"), R"({"content": "a<end>b"})");
  EXPECT_EQ(read("think<|im_start|>cut sh"), R"({"thinking": "cut sh", "content": ""})");
  EXPECT_EQ(read("plain"), R"({"content": "plain"})");
  EXPECT_EQ(as_json(read_answer(chat_with("{{ m.content }}"), "a<end>b")), R"({"content": "a<end>b"})");
}

TEST_F(GeneratedAnswers, CallsInJsonAreRead) {
  const ChatTemplate chat = chat_with(
      "{{ m.content }}{% for c in m.tool_calls %}<end>{{ c.function.name }}{{ c.function.arguments | tojson }}"
      "{% endfor %}");
  const auto read = [&](const char* text) { return read_calls(chat, {"assistant", jinja::text(text)}, tools); };
  EXPECT_EQ(as_json(read(R"(A {tide}.<end>low_tide{"at": "\"}"}<end>tide {})").value()),
            R"({"tool_calls": [{"type": "function", "function": {"name": "low_tide", "arguments": {"at": "\"}"}}}, )"
            R"({"type": "function", "function": {"name": "tide", "arguments": {}}}], "content": "A {tide}."})");
  for (const char* text : {"tide", "<end>wind{}", R"(<end>tide{"at": "cut)", R"(<end>tide{"at": "cut\)", "tide{a b}"})
    EXPECT_FALSE(read(text)) << text;
}

TEST_F(GeneratedAnswers, ArgumentsMayHaveBareKeysAndTheTemplatesOwnQuote) {
  const ChatTemplate chat = chat_with(
      "{{ m.content }}{% for c in m.tool_calls %}{{ c.function.name }}{{ '{' }}"
      "{% for key, value in c.function.arguments.items() %}{{ key }}:<q>{{ value }}<q>{% endfor %}}{% endfor %}");
  const Message answer{"assistant", jinja::text(R"(tide{at:<q>"a}\<q>,days:[1,{b:true}]})")};
  EXPECT_THAT(as_json(read_calls(chat, answer, tools).value()),
              HasSubstr(R"("arguments": {"at": "\"a}\\", "days": [1, {"b": true}]})"));
}

}  // namespace
}  // namespace keel::testing
