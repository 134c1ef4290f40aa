#include "data/chat/template_parts.h"

#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace keel {
namespace {

using Parts = std::map<std::string, std::string>;
using SystemUse = ChatTemplate::SystemUse;

constexpr std::size_t nowhere = std::string::npos;

Parts parts_of(const TemplateConfig& config) {
  const std::string& name = config.name;
  if (name == "chatml" || name == "qwen") {
    return {{"system", "<|im_start|>system\n{content}<|im_end|>\n"},
            {"user", "<|im_start|>user\n{content}<|im_end|>\n"},
            {"assistant", "<|im_start|>assistant\n{content}<|im_end|>\n"},
            {"stop", "<|im_end|>"}};
  }
  if (name == "llama2") {
    return {{"system", "<<SYS>>\n{content}\n<</SYS>>\n\n"},
            {"user", "{bos}[INST] {system}{content} [/INST]"},
            {"assistant", " {content} {eos}"}};
  }
  if (name == "llama3") {
    return {{"prefix", "{bos}"},
            {"system", "<|start_header_id|>system<|end_header_id|>\n\n{content}<|eot_id|>"},
            {"user", "<|start_header_id|>user<|end_header_id|>\n\n{content}<|eot_id|>"},
            {"assistant", "<|start_header_id|>assistant<|end_header_id|>\n\n{content}<|eot_id|>"},
            {"stop", "<|eot_id|>"}};
  }
  if (name == "mistral") {
    return {{"prefix", "{bos}"},
            {"system", "{content}\n\n"},
            {"user", "[INST] {system}{content}[/INST]"},
            {"assistant", " {content}{eos}"}};
  }
  if (name == "vicuna") {
    return {{"prefix", "{bos}"},
            {"system", "{content} "},
            {"user", "USER: {content} ASSISTANT:"},
            {"assistant", " {content}{eos}"}};
  }
  if (name == "default") {
    return {{"system", "System: {content}{eos}\n"},
            {"user", "Human: {content}{eos}\n"},
            {"assistant", "Assistant:{content}{eos}\n"}};
  }
  return config.parts;
}

/// What parts cannot say.
void add_habits(ChatTemplate& chat, const std::string& name) {
  constexpr Trim both{true, true};
  if (name == "qwen") chat.default_system = "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.";
  if (name == "vicuna") {
    chat.default_system =
        "A chat between a curious user and an artificial intelligence assistant. The assistant gives helpful, "
        "detailed, "
        "and polite answers to the user's questions.";
  }
  if (name == "llama2" || name == "llama3") chat.prompt_trim = chat.answer_trim = both;
  if (name == "llama2") chat.trim_after_system = {.end = true};
  if (name == "llama3") chat.system_trim = chat.trim_after_system = both;
  if (name != "default") return;
  chat.in_pieces = true;
  chat.empty_system_use = SystemUse::dropped;
  chat.last_answer.end += std::exchange(chat.last_answer.after, "");
}

/// A part with {bos} and {eos} spelt out, cut at {system} and {content}.
struct Part {
  std::optional<std::string> before_system;
  std::string before;
  std::string after;
};

Part read_part(const Parts& parts, const std::string& key, const ChatTokens& tokens) {
  const bool takes_content = key == "system" || key == "user" || key == "assistant";
  if (!parts.contains(key)) {
    if (key != "user" && key != "assistant") return {};
    throw bad_input("data.template has no `{}` part. Add one, with {{content}} where the message goes.", key);
  }
  const std::string& text = parts.at(key);
  if (text.find("{{content}}") != nowhere)
    throw bad_input("data.template.{} has {{{{content}}}}. Write {{content}}, with single braces.", key);
  Part part;
  bool has_content = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    std::string& side = has_content ? part.after : part.before;
    const std::size_t close = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_", at + 1);
    if (text[at] != '{' || close == nowhere || close == at + 1 || text[close] != '}') {
      side += text[at];
      continue;
    }
    const std::string name = text.substr(at + 1, close - at - 1);
    at = close;
    if (name == "bos" || name == "eos") {
      side += name == "bos" ? tokens.begin_text : tokens.end_text;
    } else if (name == "content" && takes_content && !has_content) {
      has_content = true;
    } else if (name == "system" && key == "user" && !has_content && !part.before_system) {
      part.before_system = std::exchange(part.before, "");
    } else {
      throw bad_input(
          "data.template.{} cannot have {{{}}} there. Any part may have {{bos}} and {{eos}}; system, user and "
          "assistant "
          "have {{content}} once; and user may have {{system}} before it.",
          key, name);
    }
  }
  if (takes_content && !has_content)
    throw bad_input("data.template.{} has no {{content}}. Write it where the message goes.", key);
  return part;
}

}  // namespace

ChatTemplate template_from_parts(const TemplateConfig& config, const ChatTokens& tokens) {
  const Parts parts = parts_of(config);
  const auto part = [&](const std::string& key) { return read_part(parts, key, tokens); };
  const std::string prefix = part("prefix").before;
  const Part system = part("system");
  const Part user = part("user");
  Part assistant = part("assistant");
  const std::string before_prompt = user.before_system.value_or("") + user.before;

  std::string stop = parts.contains("stop") ? part("stop").before : tokens.first_stop_in(assistant.after);
  if (!parts.contains("stop") && stop.empty()) stop = tokens.end_text;
  const bool is_custom = config.name == "custom";
  if (is_custom && !tokens.token_of(stop)) {
    throw bad_input("data.template.stop is `{}`, which is not one token of this tokenizer. Give one, such as {{eos}}.",
                    printable(stop));
  }
  if (assistant.after.find(stop) == nowhere) assistant.after += stop;
  const std::size_t stop_end = assistant.after.find(stop) + stop.size();
  // A bare space before the answer is the model's to write.
  const bool starts_answer = assistant.before == " ";

  ChatTemplate chat{.name = is_custom ? "data.template" : fmt::format("the template `{}`", config.name),
                    .opening = prefix + before_prompt,
                    .before_system = prefix + user.before_system.value_or("") + system.before,
                    .after_system = system.after,
                    .before_first_prompt = user.before,
                    .before_later_prompt = part("separator").before + before_prompt,
                    .last_answer = {.asking = user.after + (starts_answer ? "" : assistant.before),
                                    .start = starts_answer ? assistant.before : "",
                                    .end = assistant.after.substr(0, stop_end),
                                    .after = assistant.after.substr(stop_end)},
                    .system_use = parts.contains("system") ? SystemUse::kept : SystemUse::refused,
                    .empty_system_use = parts.contains("system") ? SystemUse::kept : SystemUse::dropped,
                    .stop_token = tokens.token_of(stop)};
  add_habits(chat, config.name);
  chat.earlier_answer = chat.last_answer;
  return chat;
}

}  // namespace keel
