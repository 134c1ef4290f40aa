#pragma once

#include <string_view>

// What models were trained on, to the letter, and several templates print.
namespace keel {

constexpr std::string_view qwen_system = "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.";
constexpr std::string_view vicuna_system =
    "A chat between a curious user and an artificial intelligence assistant. The assistant gives helpful, detailed, "
    "and polite answers to the user's questions.";

/// Jinja macros for tools in the manner of Hermes and Qwen.
constexpr std::string_view hermes_macros = R"jinja(
{%- macro hermes_tool_list() %}{{ '<tools>\n' + tools | map('tojson') | join('\n') + '\n</tools>' }}{% endmacro %}
{%- macro hermes_preface() %}
  {{- '# Tools\n\nYou may call one or more functions to assist with the user query.\n\n' }}
  {{- 'You are provided with function signatures within <tools></tools> XML tags:\n' + hermes_tool_list() }}
{%- endmacro %}
{%- macro hermes_tools() %}
  {{- hermes_preface() + '\n\nFor each function call, return a json object with function name and arguments within ' }}
  {{- '<tool_call></tool_call> XML tags:\n<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}' }}
  {{- '\n</tool_call>' }}
{%- endmacro %}
{%- macro hermes_calls(calls) %}
  {%- for call in calls %}
    {{- '\n' if not loop.first }}
    {{- '<tool_call>\n' + {'name': call.function.name, 'arguments': call.function.arguments} | tojson }}
    {{- '\n</tool_call>' }}
  {%- endfor %}
{%- endmacro %})jinja";

/// A Jinja macro for Llama 3's calls. Several make a list.
constexpr std::string_view llama3_macros = R"jinja(
{%- macro llama3_calls(calls) %}
  {{- '[' if calls | length > 1 }}
  {%- for call in calls %}
    {{- ', ' if not loop.first }}{{ {'name': call.function.name, 'parameters': call.function.arguments} | tojson }}
  {%- endfor %}
  {{- ']' if calls | length > 1 }}
{%- endmacro %})jinja";

}  // namespace keel
