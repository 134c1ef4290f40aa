#include "methods/generation/prompts.h"

#include <ctime>

#include "base/text.h"
#include "data/chat/omissions.h"
#include "data/jinja/json.h"
#include "data/media/pixels.h"
#include "data/media/placeholders.h"
#include "data/place.h"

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

/// The tokens, with those of the media in their places, and the media's pixels.
KeyedSample with_media(std::vector<TokenId> ids, std::vector<Medium> given, ModelSource& model) {
  if (ids.empty())
    throw bad_input("the prompt has no tokens, and the model has no token that starts a text. Give --prompt.");
  if (const TokenId largest = std::ranges::max(ids); largest >= model.architecture().vocabulary) {
    throw bad_input(
        "the prompt has the token id {}, outside the model's vocabulary of {}. Use the model's own tokenizer.", largest,
        model.architecture().vocabulary);
  }
  KeyedSample prompt;
  auto& [tokens, targets, document_starts, media, history] = prompt.sample;
  tokens = std::move(ids);
  media = std::move(given);
  const MediaFormats formats = model.media_formats();
  if (!media.empty() && formats.empty()) throw bad_input("the model takes only text. Leave out --image and --video.");
  targets.assign(tokens.size(), no_target);
  document_starts = {0};
  if (const std::string fault = place_media(media, formats, tokens, targets); !fault.empty())
    throw bad_input("the prompt does not suit --image and --video: {}. Give one placeholder for each file.", fault);
  for (const Medium& medium : media) {
    Decoded decoded = decode_medium(medium.path, medium.kind, formats.at(medium.kind));
    if (!decoded.fault.empty()) throw bad_input("{}. Check --{}.", decoded.fault, name_of(medium.kind));
    prompt.pixels.push_back(std::make_shared<const Pixels>(std::move(decoded.pixels)));
  }
  return prompt;
}

}  // namespace

std::vector<Medium> media_of(const GenerationOptions& options) {
  std::vector<Medium> media;
  media.reserve(options.videos.size() + options.images.size());
  for (const std::string& path : options.videos) media.push_back({MediumKind::video, path});
  for (const std::string& path : options.images) media.push_back({MediumKind::image, path});
  return media;
}

Conversation open_conversation(const GenerationOptions& options) {
  Conversation conversation;
  conversation.variables.emplace_back("keel_now", jinja::integer(std::time(nullptr)));
  if (options.system) conversation.messages.push_back({"system", jinja::text(checked_text(*options.system))});
  if (options.tools) conversation.tools = read_tools(*options.tools);
  return conversation;
}

KeyedSample raw_prompt(const std::string& text, std::vector<Medium> media, ModelSource& model) {
  const SpecialTokens special = model.special_tokens();
  std::vector<TokenId> tokens =
      media.empty() ? model.tokenizer().encode(text) : MarkingTokenizer(model.tokenizer()).encode(text);
  if (std::ranges::mismatch(special.prefix, tokens).in1 != special.prefix.end())
    tokens.insert(tokens.begin(), special.prefix.begin(), special.prefix.end());
  // In packed training text, a document starts after an end token.
  if (tokens.empty() && special.end) tokens.push_back(*special.end);
  return with_media(std::move(tokens), std::move(media), model);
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
    throw bad_input("{} prints a tool's result only after a structured call, so /tool cannot give it.", chat.name());
  return rendering;
}

KeyedSample rendered_prompt(const Rendering& rendering, std::vector<Medium> media, const ChatTemplate& chat,
                            ModelSource& model) {
  const Tokenizer& tokenizer = model.tokenizer();
  Encoding encoding =
      media.empty() ? chat.tokenise(rendering, tokenizer) : chat.tokenise(rendering, MarkingTokenizer(tokenizer));
  return with_media(std::move(encoding.ids), std::move(media), model);
}

std::string checked_text(const std::string& typed) {
  if (valid_utf8_length(typed) < typed.size())
    throw bad_input("the prompt is not valid UTF-8. Check the terminal's encoding.");
  return typed;
}

}  // namespace keel
