#include "run/generation/prompts.h"

#include <ctime>

#include "base/text.h"
#include "data/chat/generated_answers.h"
#include "data/chat/omissions.h"
#include "data/jinja/json.h"
#include "data/place.h"
#include "data/side_inputs/placeholders.h"
#include "data/side_inputs/prompt_inputs.h"

namespace keel {
namespace {

jinja::Value read_tools(const std::string& path) {
  const std::string json = read_text_file(path);
  jinja::Value tools;
  if (const std::string fault = complaint_of([&] { tools = jinja::from_json(json); }); !fault.empty())
    throw bad_input("{}: {}. Give --tools a JSON list of tools.", path, fault);
  if (tools.find("tools").is_list()) tools = tools.find("tools");
  if (tools.is_dict()) tools = jinja::list({tools});
  if (!tools.is_list() || !std::ranges::all_of(tools.items(), &jinja::Value::is_dict))
    throw bad_input("{} is not a list of tools. Give --tools a JSON list with an object for each.", path);
  return tools.is_true() ? tools : jinja::none();
}

/// The tokens, with those of the side inputs in their places, and the inputs' data.
KeyedSample with_side_inputs(std::vector<TokenId> ids, std::vector<SideInput> given, ModelSource& model) {
  if (ids.empty())
    throw bad_input("the prompt has no tokens, and the model has no token that starts a text. Give --prompt.");
  if (const TokenId largest = std::ranges::max(ids); largest >= model.architecture().vocabulary) {
    throw bad_input(
        "the prompt has the token id {}, outside the model's vocabulary of {}. Use the model's own tokenizer.", largest,
        model.architecture().vocabulary);
  }
  KeyedSample prompt;
  prompt.sample.targets.assign(ids.size(), no_target);
  prompt.sample.tokens = std::move(ids);
  prompt.sample.document_starts = {0};
  prompt.sample.side_inputs = std::move(given);
  if (!prompt.sample.side_inputs.empty())
    prompt.side_data = load_prompt_inputs(prompt.sample, model.side_input_readers(), model.tokenizer());
  return prompt;
}

}  // namespace

Conversation open_conversation(const GenerationOptions& options) {
  Conversation conversation;
  conversation.variables.emplace_back("keel_now", jinja::integer(std::time(nullptr)));
  if (options.system) conversation.messages.push_back({"system", jinja::text(checked_text(*options.system))});
  if (options.tools) conversation.tools = read_tools(*options.tools);
  return conversation;
}

KeyedSample raw_prompt(const std::string& text, std::vector<SideInput> inputs, ModelSource& model) {
  const SpecialTokens special = model.special_tokens();
  std::vector<TokenId> tokens =
      inputs.empty() ? model.tokenizer().encode(text) : MarkingTokenizer(model.tokenizer()).encode(text);
  if (std::ranges::mismatch(special.prefix, tokens).in1 != special.prefix.end())
    tokens.insert(tokens.begin(), special.prefix.begin(), special.prefix.end());
  // In packed training text, a document starts after an end token.
  if (tokens.empty() && special.end) tokens.push_back(*special.end);
  return with_side_inputs(std::move(tokens), std::move(inputs), model);
}

Rendering render_prompt(const ChatTemplate& chat, const Conversation& conversation) {
  Rendering rendering;
  const std::size_t count = conversation.messages.size();
  const std::string fault = complaint_of([&] { rendering = chat.render(chat.prepare(conversation), count, true); });
  if (!fault.empty()) throw bad_input("{} refuses the conversation: {}.", chat.name(), printable(fault, 300));
  if (conversation.tools.is_true() && !chat.mentions("tools"))
    throw bad_input("{} has no place for tools. Leave out --tools, or use a model that was trained with them.",
                    chat.name());
  if (find_omissions(chat, conversation, 1, rendering.text, "").system)
    throw bad_input("{} has no place for a system message. Leave out --system.", chat.name());
  const Conversation last{{conversation.messages.back()}};
  if (last.messages[0].role == "tool" && !find_omissions(chat, last, 1, rendering.text, "").other.empty())
    throw bad_input("{} has no place for a tool's result here. Give /tool after an answer that calls one of --tools.",
                    chat.name());
  return rendering;
}

void settle_calls(const ChatTemplate& chat, Conversation& conversation) {
  std::vector<Message>& messages = conversation.messages;
  if (messages.size() < 2 || !messages[messages.size() - 2].is_answer()) return;
  Message& answer = messages[messages.size() - 2];
  std::optional<Message> other = read_calls(chat, answer, conversation.tools);
  if (!other) return;
  const auto prompt = [&] {
    std::string text;
    complaint_of([&] { text = render_prompt(chat, conversation).text; });
    return text;
  };
  const std::string as_text = chat.habits().prints_lone_results ? prompt() : "";
  std::swap(answer, *other);
  if (!as_text.empty() && as_text != prompt()) std::swap(answer, *other);
}

KeyedSample rendered_prompt(const Rendering& rendering, std::vector<SideInput> inputs, const ChatTemplate& chat,
                            ModelSource& model) {
  const Tokenizer& tokenizer = model.tokenizer();
  Encoding encoding =
      inputs.empty() ? chat.tokenise(rendering, tokenizer) : chat.tokenise(rendering, MarkingTokenizer(tokenizer));
  return with_side_inputs(std::move(encoding.ids), std::move(inputs), model);
}

std::string checked_text(const std::string& typed) {
  if (valid_utf8_length(typed) < typed.size())
    throw bad_input("the prompt is not valid UTF-8. Check the terminal's encoding.");
  return typed;
}

}  // namespace keel
