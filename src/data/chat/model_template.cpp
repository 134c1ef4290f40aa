#include "data/chat/model_template.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "data/jinja/template.h"
#include "data/text_stream.h"

namespace keel {
namespace {

using SystemUse = ChatTemplate::SystemUse;

constexpr std::size_t nowhere = std::string::npos;
constexpr std::size_t longest_special_text = 40;

/// A conversation whose messages are distinct markers, each with the same text before and after it.
Conversation probe(int turns, bool has_system, const std::string& before = "", const std::string& after = "") {
  const auto message = [&](char role, int number) { return fmt::format("{}Zq{}{}qZ{}", before, role, number, after); };
  Conversation conversation;
  if (has_system) conversation.system = message('s', 0);
  for (int turn = 0; turn < turns; ++turn) conversation.turns.push_back({message('u', turn), message('a', turn)});
  return conversation;
}

std::size_t common_length(const std::string& a, const std::string& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

/// Whatever stands between two like quotes may be a text that the template looks for.
void collect_texts(std::string_view source, std::set<std::string>& texts) {
  for (const char quote : {'\'', '"'}) {
    for (const std::string& part : split(source, quote)) {
      if (!part.empty() && part.size() <= longest_special_text) texts.insert(part);
    }
  }
}

class Learner {
 public:
  Learner(std::string_view source, const ChatTokens& tokens) : source_(source), program_(source), tokens_(tokens) {}

  ChatTemplate learn() {
    learn_turns();
    learn_system();
    learn_trimming();
    learn_empty_system();
    chat_.has_think_block = chat_.last_answer.start.find("\n</think>") != nowhere && follows_reasoning();
    for (const Conversation& conversation : checks()) {
      if (!agrees(conversation))
        throw bad_input("the text around a message depends on more than its role and whether it is the last");
    }
    std::set<std::string> texts;
    collect_texts(source_, texts);
    std::vector<std::string> special;
    for (const std::string& text : texts) {
      if (program_.mentions(text) &&
          !agrees(probe(2, chat_.system_use == SystemUse::kept, fmt::format("{0}x{0}", text), text)))
        special.push_back(text);
    }
    chat_.special_texts = special;
    return chat_;
  }

 private:
  enum class Ending { answer, prompt, generation_prompt };

  /// What apply_chat_template gives for the conversation, or for all of it but the last answer.
  std::string run(const Conversation& conversation, Ending ending = Ending::answer) const {
    using jinja::text;
    jinja::Values messages;
    const auto add = [&](const char* role, const std::string& content, const std::string& reasoning = "") {
      jinja::Members message{{"role", text(role)}, {"content", text(content)}};
      if (!reasoning.empty()) message.emplace_back("reasoning_content", text(reasoning));
      messages.push_back(jinja::dict(message));
    };
    if (conversation.system) add("system", *conversation.system);
    for (const Turn& turn : conversation.turns) {
      add("user", turn.prompt);
      add("assistant", turn.answer, turn.reasoning);
    }
    if (ending != Ending::answer) messages.pop_back();
    return program_
        .render({{"messages", jinja::list(messages)},
                 {"add_generation_prompt", jinja::boolean(ending == Ending::generation_prompt)},
                 {"tools", jinja::none()},
                 {"documents", jinja::none()},
                 {"bos_token", text(tokens_.begin_text)},
                 {"eos_token", text(tokens_.end_text)}})
        .text;
  }

  bool agrees(const Conversation& conversation) const {
    try {
      return run(conversation) == chat_.render(conversation).text;
    } catch (const Error&) {
      return false;
    }
  }

  /// The texts before, between and after the markers.
  static std::vector<std::string> around(std::string_view text, const std::vector<std::string>& markers) {
    std::vector<std::string> parts;
    for (const std::string& marker : markers) {
      const std::size_t at = text.find(marker);
      if (at == nowhere) throw bad_input("it does not print each message, in order");
      parts.emplace_back(text.substr(0, at));
      text.remove_prefix(at + marker.size());
    }
    parts.emplace_back(text);
    return parts;
  }

  void learn_turns() {
    const Conversation two = probe(2, false);
    const std::vector<std::string> parts =
        around(run(two), {two.turns[0].prompt, two.turns[0].answer, two.turns[1].prompt, two.turns[1].answer});
    const std::string asking = around(run(two, Ending::generation_prompt), {two.turns[1].prompt}).back();
    const bool knows_asking = run(two, Ending::generation_prompt) != run(two, Ending::prompt);
    const std::string& between = parts[2];
    const std::string& closing = parts[4];
    std::string stop = tokens_.first_stop_in(closing);
    if (!stop.empty()) chat_.stop_token = tokens_.token_of(stop);
    if (stop.empty()) stop = trim_end(closing);

    const auto frame = [&](const std::string& before, const std::string& after) {
      // Without a generation prompt to go by, only a space before the answer is the model's to write.
      const std::size_t asked = knows_asking ? common_length(before, asking) : before.find_last_not_of(' ') + 1;
      // Some templates end the last answer with another token than the earlier ones.
      const std::string own = chat_.stop_token && after.find(stop) == nowhere ? tokens_.first_stop_in(after) : stop;
      const std::size_t end = after.find(own) == nowhere ? 0 : after.find(own) + own.size();
      return AnswerFrame{before.substr(0, asked), before.substr(asked), after.substr(0, end), after.substr(end)};
    };
    chat_.opening = parts[0];
    chat_.earlier_answer = frame(parts[1], between);
    chat_.last_answer = frame(parts[3], closing);
    std::string& after = chat_.earlier_answer.after;
    const std::size_t spacing =
        std::min(common_length(after, chat_.last_answer.after), after.size() - trim_start(after).size());
    chat_.before_later_prompt = after.substr(spacing);
    after.resize(spacing);
  }

  void learn_system() {
    const Conversation one = probe(1, true);
    std::string text;
    try {
      text = run(one);
    } catch (const Error&) {
      chat_.system_use = SystemUse::refused;
      return;
    }
    if (text.find(*one.system) == nowhere) {
      chat_.system_use = SystemUse::dropped;
      return;
    }
    const std::vector<std::string> parts = around(text, {*one.system, one.turns[0].prompt});
    chat_.before_system = parts[0];
    chat_.after_system = parts[1];
    const std::string& opening = chat_.opening;
    const std::size_t frame = parts[0].size() + parts[1].size();
    if (opening.size() > frame && opening.starts_with(parts[0]) && opening.ends_with(parts[1]) &&
        opening.ends_with(chat_.before_later_prompt)) {
      chat_.default_system = opening.substr(parts[0].size(), opening.size() - frame);
      // What is left if data.system turns the default off.
      const bool has_begin =
          opening.starts_with(tokens_.begin_text) && !chat_.before_later_prompt.starts_with(tokens_.begin_text);
      chat_.opening = (has_begin ? tokens_.begin_text : "") + chat_.before_later_prompt;
    }
  }

  void learn_empty_system() {
    Conversation empty = probe(1, false);
    empty.system = "";
    for (const SystemUse use : {SystemUse::dropped, SystemUse::kept}) {
      chat_.empty_system_use = use;
      if (agrees(empty)) return;
    }
    chat_.empty_system_use = chat_.system_use == SystemUse::kept ? SystemUse::refused : SystemUse::dropped;
  }

  void learn_trimming() {
    const auto trim_of = [](const std::string& text, const std::string& message) {
      return Trim{text.find(trim_end(message)) == nowhere, text.find(trim_start(message)) == nowhere};
    };
    const Conversation padded = probe(2, chat_.system_use == SystemUse::kept, "\t\t", "\t\t");
    const std::string text = run(padded);
    if (padded.system) chat_.system_trim = trim_of(text, *padded.system);
    chat_.trim_after_system = trim_of(text, padded.turns[0].prompt);
    chat_.prompt_trim = trim_of(text, padded.turns[1].prompt);
    chat_.answer_trim = trim_of(text, padded.turns[1].answer);
  }

  bool follows_reasoning() {
    chat_.has_think_block = true;
    Conversation apart = probe(2, false, "\n ", " \n");
    for (Turn& turn : apart.turns) turn.reasoning = "\n why \n";
    return agrees(apart) && agrees(probe(2, false, "<think>\n why \n\n</think>\n\n ", " \n"));
  }

  std::vector<Conversation> checks() const {
    std::vector<Conversation> conversations;
    for (const bool has_system : {false, chat_.system_use != SystemUse::refused}) {
      for (const int turns : {1, 2, 5}) conversations.push_back(probe(turns, has_system));
      conversations.push_back(probe(3, has_system, "\n \u3000", " é \"<&>\" \\ \n\n b\u00A0 \n"));
    }
    return conversations;
  }

  std::string_view source_;
  jinja::Template program_;
  const ChatTokens& tokens_;
  ChatTemplate chat_{.name = "the model's chat template"};
};

}  // namespace

ChatTemplate template_from_jinja(std::string_view source, std::string_view origin, const ChatTokens& tokens) {
  try {
    return Learner(source, tokens).learn();
  } catch (const Error& error) {
    throw bad_input(
        "{}: keel does not recognise this chat template: {}. Set data.template to chatml, qwen, llama2, llama3, "
        "mistral, vicuna or default, or write its parts there.",
        origin, error.what());
  }
}

}  // namespace keel
