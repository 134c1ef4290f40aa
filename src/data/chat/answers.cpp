#include "data/chat/answers.h"

#include <algorithm>

#include "data/chat/omissions.h"
#include "data/place.h"

namespace keel {
namespace {

std::optional<Rendering> try_render(const ChatTemplate& chat, const TemplateInput& input, std::size_t count,
                                    bool asks) {
  std::optional<Rendering> rendering;
  complaint_of([&] { rendering = chat.render(input, count, asks); });
  return rendering;
}

std::vector<Answer> marked_answers(const ChatTemplate& chat, const std::vector<Message>& messages,
                                   const TemplateInput& input, const std::vector<TextSpan>& marks) {
  std::vector<Answer> answers;
  for (const TextSpan& mark : marks) answers.push_back({mark});
  const bool has_one_each = std::ranges::count_if(messages, &Message::is_answer) == std::ssize(marks);
  const auto marks_in_first = [&](std::size_t count) {
    const std::optional<Rendering> start = count > 0 ? try_render(chat, input, count, false) : std::nullopt;
    return start ? std::min(start->marks.size(), marks.size()) : 0;
  };
  std::size_t next = 0;
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (!messages[i].is_answer()) continue;
    const std::size_t number = next++;
    if (messages[i].is_trained) continue;
    const std::size_t last = has_one_each ? number + 1 : marks_in_first(i + 1);
    for (std::size_t mark = has_one_each ? number : marks_in_first(i); mark < last; ++mark)
      answers[mark].is_trained = false;
  }
  return answers;
}

/// Where the model's part starts in `finished`, which ends with the answer at `index`, going by a stand-in for it.
std::optional<std::size_t> start_beside_stand_in(const ChatTemplate& chat, TemplateInput input, std::size_t index,
                                                 const std::string& finished) {
  constexpr std::string_view stand_in = "Zq9a";
  input.messages[index] = chat.prepare({{{"assistant", jinja::text(std::string(stand_in))}}}).messages.front();
  const std::optional<Rendering> other = try_render(chat, input, index + 1, false);
  const std::size_t at = other ? other->text.rfind(stand_in) : std::string::npos;
  if (at == std::string::npos) return std::nullopt;
  const std::string_view before = std::string_view(other->text).substr(0, at);
  const std::string& lead = chat.habits().lead;
  return common_length(before.substr(0, at - (before.ends_with(lead) ? lead.size() : 0)), finished);
}

/// Returns where the answer starts. If `finished` tells the earlier turns otherwise than the prompt, as where a system
/// message goes only into an unanswered question, they are replaced by the prompt's.
std::optional<std::size_t> join_prompt(const ChatTemplate& chat, const TemplateInput& input,
                                       std::span<const Message> before, const std::optional<Rendering>& prompt,
                                       Rendering& finished) {
  if (!prompt) return start_beside_stand_in(chat, input, before.size(), finished.text);
  const std::string& header = chat.habits().header;
  std::size_t start = common_length(prompt->text, finished.text);
  // A generation prompt may also end in something that the finished answer lacks, such as an open think block.
  if (start < prompt->text.size() && !before.empty() &&
      prompt->text.find(phrase_of(before.back().text()), start) != std::string::npos) {
    const std::optional<std::size_t> own = start_beside_stand_in(chat, input, before.size(), finished.text);
    if (!own) return std::nullopt;
    if (start + header.size() < *own) {
      finished = {prompt->text + header + finished.text.substr(*own)};
      start = prompt->text.size();
    }
  }
  return std::string_view(finished.text).substr(start).starts_with(header) ? start + header.size() : start;
}

bool starts_alike(const Rendering& a, const Rendering& b, std::size_t length) {
  return std::string_view(a.text).starts_with(std::string_view(b.text).substr(0, length));
}

}  // namespace

FoundAnswers find_answers(const ChatTemplate& chat, std::vector<Message>& messages, const TemplateInput& input,
                          Rendering whole, const AnswerSearch& search) {
  FoundAnswers found{.whole = {std::move(whole)}, .searched = messages.size()};
  if (const std::vector<TextSpan>& marks = found.whole.rendering.marks; !marks.empty()) {
    found.whole.answers = marked_answers(chat, messages, input, marks);
    return found;
  }
  const TemplateHabits& habits = chat.habits();
  for (std::size_t i = 0; i < messages.size(); ++i) {
    Message& message = messages[i];
    if (!message.is_answer() || (!message.is_trained && !search.finds_untrained)) continue;
    const std::optional<Rendering> prompt = try_render(chat, input, i, true);
    if (prompt && search.is_too_long(*prompt)) {
      found.searched = i;
      break;
    }
    std::optional<Rendering> finished =
        i + 1 == messages.size() ? found.whole.rendering : try_render(chat, input, i + 1, false);
    const std::optional<std::size_t> start =
        finished ? join_prompt(chat, input, std::span(messages).first(i), prompt, *finished) : std::nullopt;
    if (!start) {
      message.is_trained = false;
      continue;
    }
    const std::string& text = finished->text;
    const std::size_t end =
        std::max(*start, text.size() - (text.ends_with(habits.trailer) ? habits.trailer.size() : 0));
    Answer answer{{*start, end}, message.is_trained};
    if (!habits.closes_answers)
      answer.missing_stop = message.field("tool_calls").is_true() ? habits.call_stop : habits.answer_stop;
    if (starts_alike(found.whole.rendering, *finished, end)) {
      found.whole.answers.push_back(answer);
    } else if (message.is_trained && search.splits) {
      std::vector<AnswersInContext>& texts = found.rewritten;
      if (texts.empty() || !starts_alike(*finished, texts.back().rendering, texts.back().answers.back().span.end))
        texts.emplace_back();
      texts.back().rendering = std::move(*finished);
      texts.back().answers.push_back(answer);
    }
  }
  return found;
}

}  // namespace keel
