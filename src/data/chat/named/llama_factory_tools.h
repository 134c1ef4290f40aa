#pragma once

#include <string_view>

// Each of LLaMA-Factory's values of `tool_format`, in Jinja. The wording is what models were trained on.
namespace keel {

/// The macros described_tools() and written_calls(calls), which follow `style`. They need those of wording.h.
constexpr std::string_view tool_format_macros = R"jinja(
{%- macro gemma_text(text) %}{{ '<|"|>' ~ text ~ '<|"|>' }}{% endmacro %}
{%- macro gemma_value(value) %}
  {%- if value is string %}
    {{- gemma_text(value) }}
  {%- elif value is mapping %}
    {{- '{' }}{% for key, item in value | dictsort(true) %}
      {{- ',' if not loop.first }}{{ key ~ ':' ~ gemma_value(item) }}
    {%- endfor %}{{ '}' }}
  {%- elif value is sequence %}
    {{- '[' }}{% for item in value %}{{ ',' if not loop.first }}{{ gemma_value(item) }}{% endfor %}{{ ']' }}
  {%- else %}
    {{- value | tojson }}
  {%- endif %}
{%- endmacro %}
{%- macro gemma_schema(schema, has_type) %}
  {%- set comma = joiner(',') %}
  {{- comma() ~ 'description:' ~ gemma_text(schema.description) if schema.description }}
  {{- comma() ~ 'type:' ~ gemma_text(schema.type | upper) if has_type }}
{%- endmacro %}
{%- macro gemma_parameters(schema) %}
  {%- set comma = joiner(',') %}
  {%- for name, about in (schema.properties or {}) | items %}
    {{- comma() ~ 'properties:{' if loop.first else ',' }}{{ name ~ ':{' ~ gemma_schema(about, about.type) ~ '}' }}
    {{- '}' if loop.last }}
  {%- endfor %}
  {{- comma() ~ 'required:' ~ gemma_value(schema.required) if schema.required }}
  {{- comma() ~ 'type:' ~ gemma_text(schema.type | upper) if schema.type }}
{%- endmacro %}
{%- macro text_or_json(value) %}{{ value if value is string else value | tojson }}{% endmacro %}
{%- macro described_tools() %}
  {%- if style == 'qwen' %}
    {{- '\n\n' + hermes_tools() }}
  {%- elif style == 'qwen3_5' %}
    {{- '\n\n# Tools\n\nYou have access to the following functions:\n\n<tools>\n' }}
    {{- tools | map(attribute='function') | map('tojson') | join('\n') }}
    {{- '\n</tools>\n\nIf you choose to call a function ONLY reply in the following format with NO suffix:\n\n' }}
    {{- '<tool_call>\n<function=example_function_name>\n<parameter=example_parameter_1>\nvalue_1\n</parameter>\n' }}
    {{- '<parameter=example_parameter_2>\nThis is the value for the second parameter\nthat can span\n' }}
    {{- 'multiple lines\n</parameter>\n</function>\n</tool_call>\n\n<IMPORTANT>\nReminder:\n' }}
    {{- '- Function calls MUST follow the specified format: an inner <function=...></function> block must be ' }}
    {{- 'nested within <tool_call></tool_call> XML tags\n- Required parameters MUST be specified\n' }}
    {{- '- You may provide optional reasoning for your function call in natural language BEFORE the function ' }}
    {{- 'call, but NOT after\n- If there is no function call available, answer the question like normal with your ' }}
    {{- 'current knowledge and do not tell the user about function calls\n</IMPORTANT>' }}
  {%- elif style == 'glm4_moe' %}
    {{- '\n\n' + hermes_preface() + '\n\nFor each function call, output the function name and arguments within ' }}
    {{- 'the following XML format:\n<tool_call>{function-name}\n<arg_key>{arg-key-1}</arg_key>\n' }}
    {{- '<arg_value>{arg-value-1}</arg_value>\n<arg_key>{arg-key-2}</arg_key>\n' }}
    {{- '<arg_value>{arg-value-2}</arg_value>\n...\n</tool_call>\n' }}
  {%- elif style == 'gemma4' %}
    {%- for tool in tools | map(attribute='function') %}
      {{- '\n' if not loop.first }}{{ 'declaration:' ~ tool.name ~ '{description:' ~ gemma_text(tool.description) }}
      {{- ',parameters:{' ~ gemma_parameters(tool.parameters) ~ '}' if tool.parameters }}
      {{- ',response:{' ~ gemma_schema(tool.response, tool.response.type | upper == 'OBJECT') ~ '}' if tool.response }}
      {{- '}' }}
    {%- endfor %}
  {%- elif style == 'mistral' %}
    {{- '[AVAILABLE_TOOLS] ' + tools | tojson + '[/AVAILABLE_TOOLS]' }}
  {%- elif style == 'llama3' %}
    {{- 'Cutting Knowledge Date: December 2023\nToday Date: ' + date_string | default('26 Jul 2024') + '\n\n' }}
    {{- 'You have access to the following functions. To call a function, please respond with JSON for a function ' }}
    {{- 'call. Respond in the format {"name": function name, "parameters": dictionary of argument name and its ' }}
    {{- 'value}. Do not use variables.\n\n' }}
    {%- for tool in tools %}{{ tool | tojson(indent=4) + '\n\n' }}{% endfor %}
  {%- else %}
    {{- 'You have access to the following tools:\n' }}
    {%- for tool in tools | map(attribute='function') %}
      {%- set parameters = tool.parameters or {} %}
      {{- '> Tool Name: ' ~ tool.name ~ '\nTool Description: ' ~ tool.description ~ '\nTool Args:\n' }}
      {%- for name, about in parameters.properties | items %}
        {{- '  - ' ~ name ~ ' (' ~ about.type ~ (', required' if name in parameters.required) ~ '): ' }}
        {{- about.description }}{{ ', should be one of [' ~ about.enum | join(', ') ~ ']' if about.enum }}
        {{- ', where each item should be ' ~ about.get('items').type if about.get('items') }}{{ '\n' }}
      {%- endfor %}
      {{- '\n' }}
    {%- endfor %}
    {{- 'Use the following format if using a tool:\n```\nAction: tool name (one of [' }}
    {{- tools | join(', ', attribute='function.name') }}
    {{- '])\nAction Input: the input to the tool, in a JSON format representing the kwargs ' }}
    {{- '(e.g. ```{"input": "hello world", "num_beams": 5}```)\n```\n' }}
  {%- endif %}
{%- endmacro %}
{%- macro written_calls(calls) %}
  {%- if style == 'qwen' %}
    {{- hermes_calls(calls) }}
  {%- elif style == 'qwen3_5' %}
    {%- for call in calls | map(attribute='function') %}
      {{- '\n' if not loop.first }}{{ '<tool_call>\n<function=' + call.name + '>' }}
      {%- for key, value in call.arguments | items %}
        {{- '\n<parameter=' + key + '>\n' + text_or_json(value) + '\n</parameter>' }}
      {%- endfor %}
      {{- '\n</function>\n</tool_call>' }}
    {%- endfor %}
  {%- elif style == 'glm4_moe' %}
    {%- for call in calls | map(attribute='function') %}
      {{- '\n' if not loop.first }}{{ '\n<tool_call>' + call.name }}
      {%- for key, value in call.arguments | items %}
        {{- '\n<arg_key>' + key + '</arg_key>\n<arg_value>' + text_or_json(value) + '</arg_value>' }}
      {%- endfor %}
    {%- endfor %}
  {%- elif style == 'gemma4' %}
    {%- for call in calls | map(attribute='function') %}
      {{- '<|tool_call>call:' + call.name + gemma_value(dict(call.arguments)) + '<tool_call|>' }}
    {%- endfor %}
  {%- elif style == 'llama3' %}
    {{- llama3_calls(calls) }}
  {%- elif style == 'mistral' %}
    {%- for call in calls %}
      {{- '[' if loop.first else ', ' }}
      {{- {'name': call.function.name, 'arguments': call.function.arguments} | tojson }}
    {%- endfor %}
    {{- ']' }}
  {%- else %}
    {%- for call in calls %}
      {{- '\n' if not loop.first }}
      {{- 'Action: ' + call.function.name + '\nAction Input: ' + call.function.arguments | tojson }}
    {%- endfor %}
  {%- endif %}
{%- endmacro %})jinja";

}  // namespace keel
