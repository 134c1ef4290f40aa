#include "data/chat/chat_template.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/chat/named/named_templates.h"
#include "data/jinja/json.h"

namespace keel {
namespace {

/// What a named template's `cut` prints. No UTF-8 text holds it.
constexpr char cut_byte = '\xFF';

Rendering without_cut_bytes(const jinja::Rendered& printed) {
  Rendering rendering;
  std::vector<std::size_t> places;
  for (std::size_t at = 0; at <= printed.text.size();) {
    const std::size_t next = std::min(printed.text.find(cut_byte, at), printed.text.size());
    rendering.text.append(printed.text, at, next - at);
    if (next < printed.text.size()) {
      places.push_back(next);
      rendering.cuts.push_back(rendering.text.size());
    }
    at = next + 1;
  }
  const auto moved = [&](std::size_t at) { return at - (std::ranges::lower_bound(places, at) - places.begin()); };
  for (const auto& [begin, end] : printed.generations) rendering.marks.push_back({moved(begin), moved(end)});
  return rendering;
}

void replace_opening(Rendering& rendering, const DefaultOpening& dropped) {
  if (!rendering.text.starts_with(dropped.head)) return;
  const std::size_t tail_at = rendering.text.find(dropped.tail, dropped.head.size());
  if (tail_at == std::string::npos) return;
  const std::string opening = rendering.text.substr(0, tail_at + dropped.tail.size());
  const std::string& bare = dropped.bare;
  rendering.text.replace(0, opening.size(), bare);
  const std::size_t lost = opening.size() - bare.size();
  const std::size_t kept = common_length(opening, bare);
  const auto move = [&](std::size_t& at) { at = at <= kept ? at : std::max(at, kept + lost) - lost; };
  for (TextSpan& mark : rendering.marks) {
    move(mark.begin);
    move(mark.end);
  }
  std::ranges::for_each(rendering.cuts, move);
}

/// What the opening of one day has in common with that of another.
DefaultOpening without_dates(const TemplateHabits& habits, std::string_view other) {
  const std::string& opening = habits.default_opening;
  const std::size_t head = common_length(opening, other);
  const std::string_view rest = std::string_view(opening).substr(head);
  auto tail = std::mismatch(rest.rbegin(), rest.rend(), other.rbegin(), other.rend()).first.base();
  while (tail != rest.end() && (*tail & 0xC0) == 0x80) ++tail;
  return {opening.substr(0, head), {tail, rest.end()}, habits.bare_opening};
}

}  // namespace

std::optional<ChatTemplate> ChatTemplate::find(const TemplateSettings& settings, const fs::path& tokenizer_path,
                                               const ChatTokens& tokens) {
  std::optional<TemplateSource> source;
  std::optional<TokenId> stop;
  bool prints_one_end = false;
  if (settings.choice.name == "auto") {
    source = find_model_template(tokenizer_path);
  } else {
    const NamedTemplate named = named_template(settings.choice, &tokens);
    source = {named.source, "data.template"};
    prints_one_end = named.prints_one_end;
    if (!named.stop.empty()) stop = tokens.token_of(named.stop);
    if (!named.stop.empty() && !stop) {
      throw bad_input(
          "data.template ends answers with `{}`, which is not one token of this tokenizer. Give a `stop` "
          "that is, such as {{eos}}.",
          printable(named.stop));
    }
  }
  if (!source) return std::nullopt;
  std::string with_variables = with_defaults(source->jinja, {settings.choice, settings.kwargs}, true);
  try {
    ChatTemplate chat(source->jinja, std::move(with_variables), settings, tokens);
    if (stop && chat.habits_.call_stop == chat.habits_.answer_stop) chat.habits_.call_stop = *stop;
    if (stop) chat.habits_.answer_stop = *stop;
    chat.prints_one_end_ = prints_one_end;
    return chat;
  } catch (const Error& error) {
    throw bad_input("{}: this chat template cannot be used: {}. Correct it, or choose another with data.template.",
                    source->origin, error.what());
  }
}

ChatTemplate::ChatTemplate(const std::string& jinja, std::string with_variables, const TemplateSettings& settings,
                           ChatTokens tokens)
    : source_(std::move(with_variables)),
      as_found_(jinja),
      program_(source_),
      tokens_(std::move(tokens)),
      is_named_(settings.choice.name != "auto"),
      is_as_found_(!is_named_ && settings.kwargs.empty() && !settings.system) {
  name_ = !is_named_                         ? "the model's chat template"
          : settings.choice.name == "custom" ? "data.template"
                                             : fmt::format("the template `{}`", settings.choice.name);
  jinja::Members clock;
  const auto render_probe = [&](const jinja::Values& messages, const jinja::Value& tools, bool asks) {
    return render({messages, tools, jinja::none(), clock}, messages.size(), asks).text;
  };
  if (settings.system) {
    source_ = with_defaults(jinja, settings, accepts_plain_text(render_probe, tokens_));
    program_ = jinja::Template(source_);
  }
  habits_ = learn_habits(render_probe, tokens_);
  if (is_named_) {
    habits_.forms.bare_tools = false;
    habits_.earlier_stop.reset();
  }
  if (settings.system != "" || habits_.default_opening.empty()) return;
  // 13 November 1999, 11:11:11, no part of which starts or ends as in the date that training has.
  clock.emplace_back("keel_now", jinja::integer(942'491'471));
  dropped_opening_ = without_dates(habits_, learn_habits(render_probe, tokens_).default_opening);
}

std::vector<TokenId> ChatTemplate::stop_tokens() const {
  std::vector<TokenId> stops{habits_.answer_stop};
  for (const TokenId id : {habits_.call_stop, habits_.earlier_stop.value_or(habits_.answer_stop)}) {
    if (std::ranges::count(stops, id) == 0) stops.push_back(id);
  }
  return stops;
}

std::optional<std::string> ChatTemplate::source_to_export() const {
  if (is_as_found_) return std::nullopt;
  return dropped_opening_ ? with_opening(source_, *dropped_opening_) : source_;
}

std::string ChatTemplate::fingerprint() const {
  Hasher hasher;
  hasher.add_field(source_).add_field(jinja::to_json(jinja::dict(tokens_.variables())));
  return hasher.add_field(is_named_).add_field(habits_.answer_stop).digest();
}

Rendering ChatTemplate::render(const TemplateInput& input, std::size_t count, bool asks) const {
  jinja::Members variables = tokens_.variables();
  variables.emplace_back("tools", input.tools);
  variables.emplace_back("documents", input.documents);
  variables.insert(variables.end(), input.variables.begin(), input.variables.end());
  variables.emplace_back("messages", jinja::list({input.messages.begin(), input.messages.begin() + count}));
  variables.emplace_back("add_generation_prompt", jinja::boolean(asks));
  if (is_named_) variables.emplace_back("cut", jinja::text({cut_byte}));
  Rendering rendering = without_cut_bytes(program_.render(variables));
  if (dropped_opening_ && count > 0 && input.messages.front().find("role").as_text() != "system")
    replace_opening(rendering, *dropped_opening_);
  return rendering;
}

Encoding ChatTemplate::tokenise(const Rendering& rendering, const Tokenizer& tokenizer) const {
  if (rendering.cuts.empty()) return tokenizer.encode_with_offsets(rendering.text);
  Encoding whole;
  std::size_t at = 0;
  for (std::size_t i = 0; i <= rendering.cuts.size(); ++i) {
    const std::size_t cut = i < rendering.cuts.size() ? rendering.cuts[i] : rendering.text.size();
    const std::string_view piece = std::string_view(rendering.text).substr(at, cut - at);
    if (piece.empty()) continue;
    const Encoding encoding =
        piece == tokens_.end_text() ? Encoding{{tokens_.end()}, {piece.size()}} : tokenizer.encode_with_offsets(piece);
    whole.ids.insert(whole.ids.end(), encoding.ids.begin(), encoding.ids.end());
    for (const std::size_t end : encoding.ends) whole.ends.push_back(at + end);
    at = cut;
  }
  return whole;
}

}  // namespace keel
