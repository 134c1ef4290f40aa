// What a model writes, which may be any text.
#include "base/text.h"
#include "data/chat/generated_answers.h"
#include "data/jinja/json.h"
#include "methods/grpo/math_checker.h"
#include "target.h"
#include "tokenizer/loading.h"

namespace keel::fuzz {
namespace {

Inputs math_seeds(const fs::path& /*folder*/) {
  const auto pair = [](std::string answer, std::string_view result) {
    return answer.append(file_break).append(result);
  };
  return {pair(R"(<think>3 + 4</think> So \boxed{x = -\dfrac{5}{4} \text{ cm}}.)", "#### -1.25"),
          pair("It is 2, no: 1,250.0000001 or 12500000001e-7", R"(\boxed{1{,}250.0000001})"),
          pair(R"(<answer>$\left(2\sqrt{2}, 90^\circ\right)$</answer>)", R"((2\sqrt{2},90))")};
}

/// An answer and a record's result. One that is wrong counts as refused.
void run_math(std::string_view input, const fs::path& /*folder*/) {
  static const grpo::MathChecker checker;
  const std::string answer(take_file(input));
  const bool agrees = checker.agree(answer, input);
  require(checker.agree(R"(Perhaps \boxed{7}.</think>)" + answer, input) == agrees);
  if (!agrees) throw bad_input("the answer is wrong");
}

Inputs call_seeds(const fs::path& /*folder*/) {
  return {R"(<think>Ask.</think> Soon.<|end|>tide{"port": "é\"}", "days": [1, 2.5]}<|end|>low_tide {})",
          R"(tide{port: "Brest", more: {exact: true, at: null}})"};
}

ChatTemplate calling_template(const fs::path& folder) {
  static const std::unique_ptr<const Tokenizer> bytes = load_tokenizer(KEEL_PROJECT "/examples/quickstart/model");
  write_input(folder / "chat_template.jinja",
              "{% for m in messages %}{{ m.role }}:{{ '<think>' + m.thinking + '</think>' if m.thinking }}"
              "{{ m.content }}{% for c in m.tool_calls %}<|end|>{{ c.function.name }}"
              "{{ c.function.arguments | tojson }}{% endfor %}<|end|>{% endfor %}"
              "{{ 'assistant:' if add_generation_prompt }}");
  return ChatTemplate::find({}, folder, ChatTokens(folder, *bytes, bytes->encode("<|end|>").at(0))).value();
}

/// An answer that calls no tool counts as refused.
void run_calls(std::string_view input, const fs::path& folder) {
  static const ChatTemplate chat = calling_template(folder);
  static const jinja::Value tools = jinja::from_json(R"([{"name": "tide"}, {"function": {"name": "low_tide"}}])");
  // Decoding has seen to that.
  const Message answer = read_answer(chat, input.substr(0, valid_utf8_length(input)));
  const std::optional<Message> calling = read_calls(chat, answer, tools);
  if (!calling) throw bad_input("it calls no tool");
  require(answer.text().starts_with(calling->text()));
  const jinja::Value calls = jinja::dict(calling->fields).find("tool_calls");
  require(!calls.items().empty());
  for (const jinja::Value& call : calls.items()) {
    const jinja::Value function = call.find("function");
    require(function.find("name").as_text().ends_with("tide") && function.find("arguments").is_dict());
  }
}

}  // namespace

std::vector<Target> answer_targets() { return {{"math", math_seeds, run_math}, {"tool_calls", call_seeds, run_calls}}; }

}  // namespace keel::fuzz
