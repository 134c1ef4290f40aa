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
  answers.reserve(marks.size());
  for (const TextSpan& mark : marks) answers.push_back({mark});
  const bool has_one_each = std::ranges::count_if(messages, &Message::is_answer) == std::ssize(marks);
  const auto marks_in_first = [&](std::size_t count) {
    const std::optional<Rendering> start = count > 0 ? try_render(chat, input, count, false) : std::nullopt;
    return start ? std::min(start->marks.size(), marks.size()) : 0;
  };
  // Only the ends of each run of untrained answers take a rendering.
  std::optional<std::size_t> untrained_from;
  std::size_t number = 0;
  for (std::size_t i = 0; i <= messages.size(); ++i) {
    if (i < messages.size() && !messages[i].is_answer()) continue;
    const bool is_untrained = i < messages.size() && !messages[i].is_trained;
    if (is_untrained != untrained_from.has_value()) {
      const std::size_t here = i == messages.size() ? marks.size() : has_one_each ? number : marks_in_first(i);
      for (std::size_t mark = untrained_from.value_or(here); mark < here; ++mark) answers[mark].is_trained = false;
      untrained_from = is_untrained ? std::optional(here) : std::nullopt;
    }
    ++number;
  }
  return answers;
}

constexpr std::string_view stand_in = "Zq9a";

/// The first `count` messages, with a stand-in for the answer at `index`.
std::optional<Rendering> with_stand_in(const ChatTemplate& chat, TemplateInput input, std::size_t index,
                                       std::size_t count) {
  input.messages[index] = chat.prepare({{{"assistant", jinja::text(std::string(stand_in))}}}).messages.front();
  return try_render(chat, input, count, false);
}

/// What the answer at `index` has become in the whole conversation.
std::optional<TextSpan> rewritten_span(const ChatTemplate& chat, const TemplateInput& input, std::size_t index,
                                       const std::string& whole) {
  const std::optional<Rendering> other = with_stand_in(chat, input, index, input.messages.size());
  if (!other) return std::nullopt;
  const std::size_t begin = common_length(whole, other->text);
  const auto shared_end = std::mismatch(whole.rbegin(), whole.rend(), other->text.rbegin(), other->text.rend()).first;
  const std::size_t end = std::max<std::size_t>(begin, whole.rend() - shared_end);
  const std::string stop = chat.tokens().tokenizer().decode({&chat.habits().answer_stop, 1}, false);
  return TextSpan{begin, std::string_view(whole).substr(end).starts_with(stop) ? end + stop.size() : end};
}

/// Where the model's part starts in `finished`, which ends with the answer at `index`, going by a stand-in for it.
std::optional<std::size_t> start_beside_stand_in(const ChatTemplate& chat, const TemplateInput& input,
                                                 std::size_t index, const std::string& finished) {
  const std::optional<Rendering> other = with_stand_in(chat, input, index, index + 1);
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
  std::size_t start = chat.tokens().shared_start(prompt->text, finished.text);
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

/// The conversation up to an answer, and where that is in it.
struct Finished {
  Rendering rendering;
  TextSpan span;
};

std::optional<Finished> finish_with(const ChatTemplate& chat, const TemplateInput& input,
                                    std::span<const Message> before, const std::optional<Rendering>& prompt,
                                    std::optional<Rendering> finished) {
  const std::optional<std::size_t> start =
      finished ? join_prompt(chat, input, before, prompt, *finished) : std::nullopt;
  if (!start) return std::nullopt;
  const std::string& trailer = chat.habits().trailer;
  const std::size_t end = finished->text.size() - (finished->text.ends_with(trailer) ? trailer.size() : 0);
  return Finished{std::move(*finished), {*start, std::max(*start, end)}};
}

/// Finds the answers in order.
class AnswerFinder {
 public:
  AnswerFinder(const ChatTemplate& chat, std::vector<Message>& messages, const TemplateInput& input,
               const AnswerSearch& search, FoundAnswers& found)
      : chat_(chat), messages_(messages), input_(input), search_(search), found_(found) {}

  /// Returns false if truncation leaves nothing of it.
  bool add(std::size_t index) {
    // Rendering all that precedes each answer costs the square of their number.
    constexpr std::size_t steady_answers = 16;
    std::vector<Answer>& in_whole = found_.whole.answers;
    if (!rewrites_ && in_whole.size() >= steady_answers) {
      if (in_whole.back().span.end > search_.kept_bytes) return false;
      if (const std::optional<TextSpan> span = find_by_window(index)) return add_to_whole(index, *span);
    }
    if (rewrites_ && !messages_[index].is_trained && search_.splits) return true;
    const std::optional<Rendering> prompt = try_render(chat_, input_, index, true);
    if (prompt && search_.is_too_long(*prompt)) return false;
    std::optional<Finished> finished = finish_with(
        chat_, input_, std::span(messages_).first(index), prompt,
        index + 1 == messages_.size() ? found_.whole.rendering : try_render(chat_, input_, index + 1, false));
    if (finished && starts_alike(found_.whole.rendering, finished->rendering, finished->span.end))
      return add_to_whole(index, finished->span);
    rewrites_ = true;
    if (!search_.splits) {
      const std::optional<TextSpan> span = messages_[index].is_trained
                                               ? std::nullopt
                                               : rewritten_span(chat_, input_, index, found_.whole.rendering.text);
      if (span) in_whole.push_back({*span, false});
    } else if (!finished) {
      messages_[index].is_trained = false;
    } else if (messages_[index].is_trained) {
      add_rewritten(index, std::move(*finished));
    }
    return true;
  }

 private:
  Answer answer_at(std::size_t index, TextSpan span, bool follows_rewritten) const {
    const TemplateHabits& habits = chat_.habits();
    Answer answer{.span = span, .is_trained = messages_[index].is_trained, .follows_rewritten = follows_rewritten};
    if (!habits.closes_answers)
      answer.missing_stop = messages_[index].field("tool_calls").is_true() ? habits.call_stop : habits.answer_stop;
    return answer;
  }

  bool add_to_whole(std::size_t index, TextSpan span) {
    found_.whole.answers.push_back(answer_at(index, span, rewrites_));
    previous_ = index;
    return true;
  }

  void add_rewritten(std::size_t index, Finished finished) {
    std::vector<AnswersInContext>& texts = found_.rewritten;
    const bool goes_on = !texts.empty() &&
                         starts_alike(finished.rendering, texts.back().rendering, texts.back().answers.back().span.end);
    if (!goes_on) texts.emplace_back();
    texts.back().rendering = std::move(finished.rendering);
    const bool has_earlier = std::ranges::any_of(std::span(messages_).first(index), &Message::is_answer);
    texts.back().answers.push_back(answer_at(index, finished.span, has_earlier && !goes_on));
  }

  /// Renders only the conversation's opening and the messages from the previous answer on. Empty unless the whole
  /// conversation has the same text after that answer.
  std::optional<TextSpan> find_by_window(std::size_t index) const {
    const auto opening =
        static_cast<std::size_t>(std::ranges::find_if(messages_, &Message::is_answer) - messages_.begin());
    TemplateInput window{{}, input_.tools, input_.documents, input_.variables};
    std::vector<Message> before;
    for (std::size_t at = opening > 0 ? 0 : previous_; at <= index; at = at + 1 == opening ? previous_ : at + 1) {
      window.messages.push_back(input_.messages[at]);
      before.push_back(messages_[at]);
    }
    const auto finish = [&](std::size_t at) {
      return finish_with(chat_, window, std::span(before).first(at), try_render(chat_, window, at, true),
                         try_render(chat_, window, at + 1, false));
    };
    const std::optional<Finished> earlier = finish(opening);
    const std::optional<Finished> later = finish(before.size() - 1);
    if (!earlier || !later || later->span.begin < earlier->span.end ||
        !starts_alike(later->rendering, earlier->rendering, earlier->span.end))
      return std::nullopt;
    const std::size_t from = found_.whole.answers.back().span.end;
    const std::string_view added =
        std::string_view(later->rendering.text).substr(earlier->span.end, later->span.end - earlier->span.end);
    if (!std::string_view(found_.whole.rendering.text).substr(from).starts_with(added)) return std::nullopt;
    return TextSpan{from + later->span.begin - earlier->span.end, from + added.size()};
  }

  const ChatTemplate& chat_;
  std::vector<Message>& messages_;
  const TemplateInput& input_;
  const AnswerSearch& search_;
  FoundAnswers& found_;
  bool rewrites_ = false;
  std::size_t previous_ = 0;  ///< The last answer that the whole conversation holds.
};

}  // namespace

FoundAnswers find_answers(const ChatTemplate& chat, std::vector<Message>& messages, const TemplateInput& input,
                          Rendering whole, const AnswerSearch& search) {
  FoundAnswers found{.whole = {std::move(whole)}, .searched = messages.size()};
  if (const std::vector<TextSpan>& marks = found.whole.rendering.marks; !marks.empty()) {
    found.whole.answers = marked_answers(chat, messages, input, marks);
    return found;
  }
  AnswerFinder finder(chat, messages, input, search, found);
  for (std::size_t i = 0; i < messages.size(); ++i) {
    if (!messages[i].is_answer() || (!messages[i].is_trained && !search.finds_untrained) || finder.add(i)) continue;
    found.searched = i;
    break;
  }
  return found;
}

}  // namespace keel
