#include "run/generation/generation.h"

#include "base/text.h"
#include "data/chat/generated_answers.h"
#include "data/formats/text_stream.h"
#include "data/place.h"
#include "data/side_inputs/placeholders.h"
#include "data/side_inputs/prompt_inputs.h"
#include "run/generation/generator.h"
#include "run/generation/prompts.h"
#include "run/source/run_template.h"

namespace keel {
namespace {

constexpr std::string_view chat_help =
    "End a line with \\ to go on in the next. `/tool TEXT` gives a tool's result, `/clear` starts anew, and `/exit` or "
    "Ctrl-D ends.";

/// The next line, and those that a backslash joins to it; empty at the end of the input.
std::optional<std::string> read_turn(std::istream& input) {
  std::optional<std::string> turn;
  for (std::string line; std::getline(input, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (!turn && line.starts_with(utf8_byte_order_mark)) line.erase(0, utf8_byte_order_mark.size());
    turn = turn.value_or("") + line;
    if (!line.ends_with('\\')) break;
    turn->back() = '\n';
  }
  return turn;
}

}  // namespace

void generate(const RankContext& context, const GenerationOptions& options) {
  ModelSource model(context.run, context.observer);
  const std::vector<SideInput> inputs = listed_inputs(options.side_inputs);
  const SideInputReaders readers = inputs.empty() ? SideInputReaders() : model.side_input_readers();
  const std::string text =
      with_placeholders(with_plain_placeholders(checked_text(options.prompt), readers), "", inputs, readers);
  const std::optional<ChatTemplate> chat =
      options.raw || text.empty() ? std::nullopt : find_chat_template(model, context.run.config.data);
  if (!chat && (options.system || options.tools)) {
    throw bad_input("--{} needs a chat template, but {}.", options.system ? "system" : "tools",
                    options.raw    ? "--raw turns that off. Leave out one of them"
                    : text.empty() ? "there is no prompt to put in it. Give --prompt"
                                   : "the model has none. Write it into the prompt");
  }
  Rendering rendering{options.prompt};
  if (chat) {
    if (std::ranges::count(model.tokenizer().encode(text), chat->habits().answer_stop) > 0)
      context.observer.warn("the prompt seems to be in the chat template's form already. If so, add --raw.");
    Conversation conversation = open_conversation(options);
    conversation.messages.push_back({"user", jinja::text(text)});
    rendering = render_prompt(*chat, conversation);
  }
  const KeyedSample prompt = chat ? rendered_prompt(rendering, inputs, *chat, model) : raw_prompt(text, inputs, model);
  Generator generator(context, model, options, std::ssize(prompt.sample.tokens),
                      chat ? chat->stop_tokens() : std::vector<TokenId>());
  if (options.echo) context.observer.result(rendering.text);
  generator.complete(prompt);
}

void hold_chat(const RankContext& context, const GenerationOptions& options, std::istream& input, bool at_terminal) {
  Observer& observer = context.observer;
  ModelSource model(context.run, observer);
  const std::optional<ChatTemplate> chat = find_chat_template(model, context.run.config.data);
  if (!chat) {
    throw bad_input("{} has no chat template, so it holds no conversation. Use `keel generate`, or train it on some.",
                    context.run.config.model.path);
  }
  const Conversation opening = open_conversation(options);
  Conversation conversation = opening;
  // Options that the template has no place for are refused before anything is typed.
  conversation.messages.push_back({"user", jinja::text("Hello")});
  const KeyedSample trial = rendered_prompt(render_prompt(*chat, conversation), {}, *chat, model);
  Generator generator(context, model, options, std::ssize(trial.sample.tokens), chat->stop_tokens());
  conversation = opening;
  if (at_terminal) observer.note(chat_help);
  while (true) {
    if (at_terminal) observer.result("> ");
    const std::optional<std::string> turn = read_turn(input);
    if (!turn && at_terminal) observer.result("\n");
    if (!turn || trim_end(*turn) == "/exit") return;
    if (trim_end(*turn) == "/clear") conversation = opening;
    if (trim_end(*turn) == "/clear" || is_blank(*turn)) continue;
    constexpr std::string_view result_command = "/tool ";
    const bool is_result = turn->starts_with(result_command);
    Completion answer;
    const std::size_t before = conversation.messages.size();
    const std::string fault = complaint_of([&] {
      conversation.messages.push_back({is_result ? "tool" : "user",
                                       jinja::text(checked_text(*turn).substr(is_result ? result_command.size() : 0))});
      if (is_result) settle_calls(*chat, conversation);
      answer = generator.complete(rendered_prompt(render_prompt(*chat, conversation), {}, *chat, model));
    });
    if (!fault.empty()) {
      // A person can try again, and should not lose the conversation.
      if (!at_terminal) throw bad_input("{}", fault);
      observer.warn(fault);
      conversation.messages.resize(before);
      continue;
    }
    if (!answer.has_stopped) observer.warn("the answer was cut short (see --max-tokens)");
    conversation.messages.push_back(read_answer(*chat, answer.text));
  }
}

}  // namespace keel
