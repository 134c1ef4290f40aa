#include "data/chat/named/llama_factory_table.h"

#include <algorithm>
#include <array>

#include "data/chat/named/wording.h"

namespace keel {
namespace {

using Entry = LlamaFactoryTemplate;

constexpr Entry variant(Entry entry, std::string_view name, std::string_view default_system = "") {
  entry.name = name;
  entry.default_system = default_system;
  return entry;
}

constexpr Entry thinking(Entry entry) {
  entry.thinks = true;
  return entry;
}

constexpr Entry chatml_with(std::string_view result, std::string_view tool_format, bool stop_replaces_eos,
                            std::string_view other_stops = "") {
  return {.system = "<|im_start|>system\n{content}<|im_end|>\n",
          .user = "<|im_start|>user\n{content}<|im_end|>\n",
          .asking = "<|im_start|>assistant\n",
          .answer = "{content}<|im_end|>\n",
          .result = result,
          .tool_format = tool_format,
          .stop = "<|im_end|>",
          .other_stops = other_stops,
          .stop_replaces_eos = stop_replaces_eos};
}

constexpr std::string_view helpful_system = "You are a helpful assistant.";
constexpr std::string_view qwen_result = "<|im_start|>user\n<tool_response>\n{content}\n</tool_response><|im_end|>\n";
constexpr Entry plain_chatml_entry = chatml_with("", "default", false);
constexpr Entry chatml_entry = chatml_with("<|im_start|>tool\n{content}<|im_end|>\n", "default", true, "<|im_start|>");
constexpr Entry qwen_entry = chatml_with(qwen_result, "qwen", true);
constexpr Entry qwen3_5_entry = chatml_with(qwen_result, "qwen3_5", true);
constexpr Entry vicuna_entry{.user = "USER: {content} ", .asking = "ASSISTANT:"};
constexpr Entry deepseek_entry{.prefix = "{bos}", .user = "<｜User｜>{content}", .asking = "<｜Assistant｜>"};
constexpr Entry llama2_entry{
    .system = "<<SYS>>\n{content}\n<</SYS>>\n\n", .user = "{bos}[INST] {content} [/INST]", .system_is_in_prompt = true};

constexpr Entry gemma4_entry{.prefix = "{bos}",
                             .system = "<|turn>system\n<|think|>{content}<turn|>\n",
                             .user = "<|turn>user\n{content}<turn|>\n",
                             .asking = "<|turn>model\n",
                             .answer = "{content}<turn|>\n",
                             .call = "<|tool>{content}<tool|>",
                             .result = "<|turn>tool\n{content}<turn|>\n",
                             .tool_format = "gemma4",
                             .stop = "<turn|>",
                             .stop_replaces_eos = true,
                             .thinks = true,
                             .thought = gemma_thought};

constexpr Entry earlier_gemma(std::string_view name, bool prints_one_end) {
  return {.name = name,
          .prefix = "{bos}",
          .system = "{content}\n\n",
          .user = "<start_of_turn>user\n{content}<end_of_turn>\n",
          .asking = "<start_of_turn>model\n",
          .answer = "{content}<end_of_turn>\n",
          .result = "<start_of_turn>tool\n{content}<end_of_turn>\n",
          .stop = "<end_of_turn>",
          .other_stops = prints_one_end ? "<eos>" : "",
          .stop_replaces_eos = !prints_one_end,
          .system_is_in_prompt = true,
          .prints_one_end = prints_one_end};
}

constexpr Entry glm_with(std::string_view name, ThoughtMarks thought, bool opens_empty_thought) {
  return {.name = name,
          .prefix = "[gMASK]<sop>",
          .system = "<|system|>\n{content}",
          .user = "<|user|>\n{content}",
          .asking = "<|assistant|>",
          .answer = "\n{content}",
          .call = "{content}",
          .result = "<|observation|>\n{content}",
          .tool_format = "glm4_moe",
          .other_stops = "<|user|> <|observation|>",
          .prints_one_end = true,
          .thinks = true,
          .thought = thought,
          .opens_empty_thought = opens_empty_thought};
}

constexpr Entry later_mistral(std::string_view name, std::string_view system, bool system_is_in_prompt) {
  return {.name = name,
          .prefix = "{bos}",
          .system = system,
          .user = "[INST]{content}[/INST]",
          .call = "[TOOL_CALLS]{content}{eos}",
          .result = R"([TOOL_RESULTS]{"content": {content}}[/TOOL_RESULTS])",
          .tool_format = "mistral",
          .system_is_in_prompt = system_is_in_prompt};
}

constexpr std::array llama_factory_entries{
    Entry{.name = "alpaca",
          .user = "### Instruction:\n{content}\n\n",
          .asking = "### Response:\n",
          .answer = "{content}{eos}\n\n",
          .default_system = "Below is an instruction that describes a task. Write a response that appropriately "
                            "completes the request.\n\n"},
    variant(chatml_entry, "chatml"),
    variant(chatml_entry, "chatml_de", "Du bist ein freundlicher und hilfsbereiter KI-Assistent."),
    Entry{.name = "deepseek",
          .prefix = "{bos}",
          .system = "{content}\n\n",
          .user = "User: {content}\n\n",
          .asking = "Assistant:"},
    variant(deepseek_entry, "deepseek3"),
    variant(thinking(deepseek_entry), "deepseekr1"),
    Entry{.name = "default",
          .system = "System: {content}{eos}\n",
          .user = "Human: {content}{eos}\n",
          .asking = "Assistant:",
          .answer = "{content}{eos}\n"},
    Entry{.name = "empty", .answer = "{content}"},
    earlier_gemma("gemma2", true),
    earlier_gemma("gemma3", false),
    variant(gemma4_entry, "gemma4", helpful_system),
    variant(gemma4_entry, "gemma4n", helpful_system),
    glm_with("glm4_7", think_tags, false),
    glm_with("glm4_moe", Entry().thought, true),
    Entry{.name = "gpt_oss",
          .system = "<|start|>system<|message|>{content}<|end|>",
          .user = "<|start|>user<|message|>{content}<|end|>",
          .asking = "<|start|>assistant",
          .answer = "{content}",
          .default_system = "You are ChatGPT, a large language model trained by OpenAI.",
          .prints_one_end = true,
          .thinks = true,
          .thought = gpt_oss_thought},
    variant(llama2_entry, "llama2"),
    variant(llama2_entry, "llama2_zh", "You are a helpful assistant. 你是一个乐于助人的助手。"),
    Entry{.name = "llama3",
          .prefix = "{bos}",
          .system = "<|start_header_id|>system<|end_header_id|>\n\n{content}<|eot_id|>",
          .user = "<|start_header_id|>user<|end_header_id|>\n\n{content}<|eot_id|>",
          .asking = "<|start_header_id|>assistant<|end_header_id|>\n\n",
          .answer = "{content}<|eot_id|>",
          .result = "<|start_header_id|>ipython<|end_header_id|>\n\n{content}<|eot_id|>",
          .tool_format = "llama3",
          .stop = "<|eot_id|>",
          .stop_replaces_eos = true},
    variant(vicuna_entry, "llava", vicuna_system),
    later_mistral("ministral", "{content}\n\n", true),
    later_mistral("ministral3", "{content}\n\n", true),
    Entry{.name = "mistral",
          .prefix = "{bos}",
          .system = "{content}\n\n",
          .user = "[INST] {content}[/INST]",
          .answer = " {content}{eos}",
          .call = "[TOOL_CALLS] {content}{eos}",
          .result = R"([TOOL_RESULTS] {"content": {content}}[/TOOL_RESULTS])",
          .tool_format = "mistral",
          .system_is_in_prompt = true},
    later_mistral("mistral_small", "[SYSTEM_PROMPT]{content}[/SYSTEM_PROMPT]", false),
    Entry{.name = "moonlight",
          .system = "<|im_system|>system<|im_middle|>{content}<|im_end|>",
          .user = "<|im_user|>user<|im_middle|>{content}<|im_end|>",
          .asking = "<|im_assistant|>assistant<|im_middle|>",
          .answer = "{content}<|im_end|>",
          .default_system = "You are a helpful assistant provided by Moonshot-AI.",
          .stop = "<|im_end|>",
          .stop_replaces_eos = true},
    Entry{.name = "olmo", .prefix = "{eos}", .user = "<|user|>\n{content}", .asking = "<|assistant|>\n"},
    Entry{.name = "openchat",
          .prefix = "{bos}",
          .user = "GPT4 Correct User: {content}{eos}",
          .asking = "GPT4 Correct Assistant:"},
    Entry{.name = "phi",
          .system = "<|system|>\n{content}<|end|>\n",
          .user = "<|user|>\n{content}<|end|>\n",
          .asking = "<|assistant|>\n",
          .answer = "{content}<|end|>\n",
          .stop = "<|end|>",
          .stop_replaces_eos = true},
    Entry{.name = "phi4",
          .system = "<|im_start|>system<|im_sep|>{content}<|im_end|>",
          .user = "<|im_start|>user<|im_sep|>{content}<|im_end|>",
          .asking = "<|im_start|>assistant<|im_sep|>",
          .answer = "{content}<|im_end|>",
          .stop = "<|im_end|>",
          .stop_replaces_eos = true},
    Entry{.name = "phi4_mini",
          .system = "<|system|>{content}<|end|>",
          .user = "<|user|>{content}<|end|>",
          .asking = "<|assistant|>",
          .answer = "{content}<|end|>",
          .tools = "<|tool|>{content}<|/tool|>",
          .stop = "<|end|>",
          .stop_replaces_eos = true},
    variant(qwen_entry, "qwen", qwen_system),
    variant(qwen_entry, "qwen2_vl", helpful_system),
    variant(thinking(qwen_entry), "qwen3"),
    variant(thinking(qwen3_5_entry), "qwen3_5"),
    variant(qwen3_5_entry, "qwen3_5_nothink"),
    variant(thinking(qwen3_5_entry), "qwen3_6"),
    variant(qwen_entry, "qwen3_nothink"),
    variant(thinking(qwen_entry), "qwen3_vl"),
    variant(qwen_entry, "qwen3_vl_nothink"),
    variant(plain_chatml_entry, "smollm"),
    variant(plain_chatml_entry, "smollm2", "You are a helpful AI assistant named SmolLM, trained by Hugging Face."),
    variant(vicuna_entry, "vicuna", vicuna_system),
    variant(vicuna_entry, "video_llava", vicuna_system),
    variant(plain_chatml_entry, "yi"),
    Entry{.name = "zephyr",
          .system = "<|system|>\n{content}{eos}",
          .user = "<|user|>\n{content}{eos}",
          .asking = "<|assistant|>\n",
          .default_system = "You are Zephyr, a helpful assistant."},
};

}  // namespace

std::span<const LlamaFactoryTemplate> llama_factory_templates() { return llama_factory_entries; }

const LlamaFactoryTemplate* find_llama_factory_template(std::string_view name) {
  const auto found = std::ranges::find(llama_factory_entries, name, &Entry::name);
  return found == llama_factory_entries.end() ? nullptr : &*found;
}

}  // namespace keel
