#include "data/chat/named/named_templates.h"

#include "base/text.h"
#include "data/chat/named/template_parts.h"

namespace keel {
namespace {

constexpr std::string_view chatml = R"jinja(
{%- set has_system = messages and messages[0].role == 'system' %}
{%- set system = messages[0].content if has_system else default_system %}
{%- if tools %}
  {{- '<|im_start|>system\n' + (system + '\n\n' if system else '') + '<tools>' }}
  {%- for tool in tools %}{{ '\n' }}{{ tool | tojson }}{% endfor %}
  {{- '\n</tools><|im_end|>\n' }}
{%- elif system is not none %}
  {{- '<|im_start|>system\n' + system + '<|im_end|>\n' }}
{%- endif %}
{%- for message in (messages[1:] if has_system else messages) %}
  {%- if message.role == 'assistant' %}
    {{- '<|im_start|>assistant\n' }}
    {%- generation %}
      {%- if message.reasoning_content %}
        {{- '<think>\n' + message.reasoning_content.strip('\n') + '\n</think>\n\n' }}
      {%- endif %}
      {{- message.content or '' }}
      {%- for call in message.tool_calls or [] %}
        {%- set arguments = call.function.arguments %}
        {{- '\n' if message.content or not loop.first }}
        {{- '<tool_call>\n{"name": ' }}{{ call.function.name | tojson }}{{ ', "arguments": ' }}
        {{- arguments if arguments is string else arguments | tojson }}{{ '}\n</tool_call>' }}
      {%- endfor %}
      {{- '<|im_end|>' }}
    {%- endgeneration %}
    {{- '\n' }}
  {%- elif message.role == 'tool' %}
    {{- '<|im_start|>user' if loop.first or loop.previtem.role != 'tool' }}
    {{- '\n<tool_response>\n' + message.content + '\n</tool_response>' }}
    {{- '<|im_end|>\n' if loop.last or loop.nextitem.role != 'tool' }}
  {%- else %}
    {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' }}
  {%- endif %}
{%- endfor %}
{{- '<|im_start|>assistant\n' if add_generation_prompt }}
)jinja";

NamedTemplate chatml_template(std::string_view default_system) {
  return {"{%- set default_system = " + std::string(default_system) + " %}" + std::string(chatml),
          "<|im_end|>",
          {"<|im_start|>", "<|im_end|>"}};
}

NamedTemplate llama3_template() {
  const auto turn = [](const std::string& role) {
    return "<|start_header_id|>" + role + "<|end_header_id|>\n\n{content}<|eot_id|>";
  };
  NamedTemplate named = template_from_parts({{"prefix", "{bos}"},
                                             {"system", turn("system")},
                                             {"user", turn("user")},
                                             {"assistant", turn("assistant")},
                                             {"stop", "<|eot_id|>"}},
                                            {.trims = true});
  named.markers = {"<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"};
  return named;
}

}  // namespace

NamedTemplate named_template(const TemplateConfig& config, const ChatTokens* tokens) {
  const std::string& name = config.name;
  if (name.ends_with(".jinja")) return {read_text_file(name)};
  if (name == "chatml") return chatml_template("none");
  if (name == "qwen") return chatml_template("'You are Qwen, created by Alibaba Cloud. You are a helpful assistant.'");
  if (name == "llama3") return llama3_template();
  if (name == "llama2") {
    return template_from_parts({{"system", "<<SYS>>\n{content}\n<</SYS>>\n\n"},
                                {"user", "{bos}[INST] {system}{content} [/INST]"},
                                {"assistant", " {content} {eos}"}},
                               {.trims = true});
  }
  if (name == "mistral") {
    return template_from_parts({{"prefix", "{bos}"},
                                {"system", "{content}\n\n"},
                                {"user", "[INST] {system}{content}[/INST]"},
                                {"assistant", " {content}{eos}"}});
  }
  if (name == "vicuna") {
    return template_from_parts(
        {{"prefix", "{bos}"},
         {"system", "{content} "},
         {"user", "USER: {content} ASSISTANT:"},
         {"assistant", " {content}{eos}"}},
        {.default_system = "A chat between a curious user and an artificial intelligence assistant. The assistant "
                           "gives helpful, detailed, and polite answers to the user's questions."});
  }
  if (name == "default") {
    return template_from_parts({{"system", "System: {content}{eos}\n"},
                                {"user", "Human: {content}{eos}\n"},
                                {"assistant", "Assistant:{content}{eos}\n"}},
                               {.in_pieces = true});
  }
  return template_from_parts(config.parts, {}, tokens);
}

}  // namespace keel
