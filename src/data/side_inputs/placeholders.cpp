#include "data/side_inputs/placeholders.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <utility>

#include "base/text.h"
#include "data/side_inputs/side_input_type.h"

namespace keel {
namespace {

TokenId marker_of(const SideInput& input) { return modality_named(input.modality)->marker(); }

}  // namespace

bool has_placeholder(std::string_view text) {
  return std::ranges::any_of(modalities(), [text](const Modality& modality) {
    return text.find(modality.placeholder()) != std::string_view::npos;
  });
}

std::optional<TokenId> special_id(const Tokenizer& tokenizer, const std::string& text) {
  const std::vector<TokenId> ids = tokenizer.encode(text);
  return ids.size() == 1 && tokenizer.decode(ids, /*skip_special=*/false) == text ? std::optional(ids[0])
                                                                                  : std::nullopt;
}

MarkingTokenizer::MarkingTokenizer(const Tokenizer& inner) : inner_(inner) {
  for (const Modality& modality : modalities()) {
    const std::optional<TokenId> id = special_id(inner, modality.placeholder());
    if (id) markers_[*id] = modality.marker();
    if (!id) cutting_.push_back(&modality);
  }
}

Encoding MarkingTokenizer::encode_with_offsets(std::string_view text) const {
  Encoding whole;
  for (std::size_t at = 0; at < text.size();) {
    std::size_t cut = text.size();
    const Modality* next = nullptr;
    for (const Modality* modality : cutting_) {
      if (const std::size_t found = text.find(modality->placeholder(), at); found < cut)
        std::tie(cut, next) = std::pair(found, modality);
    }
    const Encoding piece = cut > at ? inner_.encode_with_offsets(text.substr(at, cut - at)) : Encoding();
    for (std::size_t i = 0; i < piece.ids.size(); ++i) {
      whole.ids.push_back(markers_.contains(piece.ids[i]) ? markers_.at(piece.ids[i]) : piece.ids[i]);
      whole.ends.push_back(at + piece.ends[i]);
    }
    if (next == nullptr) break;
    whole.ids.push_back(next->marker());
    whole.ends.push_back(at = cut + next->placeholder().size());
  }
  return whole;
}

std::string with_plain_placeholders(std::string text, const SideInputReaders& readers) {
  for (const auto& reader : readers) {
    const std::string plain = modality_named(reader->type().modality)->placeholder();
    for (const std::string& own : reader->type().spelling.own_placeholders) {
      for (std::size_t at = 0; (at = text.find(own, at)) != std::string::npos;) text.replace(at, own.size(), plain);
    }
  }
  return text;
}

std::string taking_file_parts(const std::string& jinja,
                              const std::vector<std::shared_ptr<const SideInputType>>& types) {
  std::string cases;
  for (const auto& type : types) {
    const std::vector<std::string>& own = type->spelling.own_placeholders;
    if (own.empty() || jinja.find(own.back()) != std::string::npos) continue;
    cases +=
        fmt::format("'{}' if part.type == '{}' or '{}' in part else ", own.front(), type->modality, type->modality);
  }
  if (cases.empty()) return jinja;
  return R"({%- set flat = namespace(messages=[], text='') -%}
{%- for message in messages -%}
  {%- if message.content is string or message.content is mapping or not message.content -%}
    {%- set flat.messages = flat.messages + [message] -%}
  {%- else -%}
    {%- set flat.text = '' -%}
    {%- for part in message.content -%}
      {%- set flat.text = flat.text ~ ()" +
         cases + R"(part.text) -%}
    {%- endfor -%}
    {%- set flat.messages = flat.messages + [dict(message, content=flat.text)] -%}
  {%- endif -%}
{%- endfor -%}
{%- set messages = flat.messages %})" +
         std::string(jinja.starts_with('\n') ? "\n" : "") + jinja;
}

std::string written_placeholder(const Modality& modality, const SideInputReaders& readers) {
  const SideInputReader* reader = find_reader(readers, modality.name);
  return modality.placeholder() + (reader != nullptr ? reader->type().spelling : Spelling()).separator;
}

std::string with_placeholders(const std::string& prompt, std::string_view rest, const std::vector<SideInput>& inputs,
                              const SideInputReaders& readers) {
  std::string front;
  for (const Modality& modality : modalities()) {
    const std::string placeholder = modality.placeholder();
    if (prompt.find(placeholder) != std::string::npos || rest.find(placeholder) != std::string_view::npos) continue;
    for (const SideInput& input : inputs)
      front += input.modality == modality.name ? written_placeholder(modality, readers) : "";
  }
  return front + prompt;
}

std::vector<SideInput> inputs_marked_in(const std::vector<TokenId>& tokens, std::vector<SideInput> inputs) {
  std::map<std::string_view, std::int64_t> left;
  for (const Modality& modality : modalities()) left[modality.name] = std::ranges::count(tokens, modality.marker());
  std::erase_if(inputs, [&](const SideInput& input) { return left.at(input.modality)-- <= 0; });
  return inputs;
}

std::string find_marker_mismatch(const std::vector<SideInput>& inputs, const std::vector<TokenId>& tokens) {
  for (const Modality& modality : modalities()) {
    const std::int64_t markers = std::ranges::count(tokens, modality.marker());
    const std::int64_t files = std::ranges::count(inputs, modality.name, &SideInput::modality);
    if (markers == files) continue;
    return fmt::format("it has {}, but {}", counted(files, modality.name),
                       counted(markers, modality.placeholder() + " placeholder"));
  }
  return "";
}

std::vector<std::size_t> order_of_markers(const std::vector<SideInput>& inputs, const std::vector<TokenId>& tokens) {
  std::map<TokenId, std::deque<std::size_t>> waiting;
  for (std::size_t i = 0; i < inputs.size(); ++i) waiting[marker_of(inputs[i])].push_back(i);
  std::vector<std::size_t> order;
  for (const TokenId id : tokens) {
    if (!is_marker(id)) continue;
    order.push_back(waiting.at(id).front());
    waiting.at(id).pop_front();
  }
  return order;
}

}  // namespace keel
