#include "data/chat/named/llama_factory_template.h"

#include "base/error.h"
#include "base/text.h"
#include "data/chat/named/llama_factory_table.h"
#include "data/chat/named/template_parts.h"
#include "data/chat/named/wording.h"
#include "data/chat/template_source.h"

namespace keel {
namespace {

constexpr std::string_view tool_format_macros = R"jinja(
{%- macro described_tools() %}
  {%- if style == 'qwen' %}
    {{- '\n\n' + hermes_tools() }}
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

/// It follows the parts, which are macros. LLaMA-Factory tokenises each part, and each end token in it, apart.
constexpr std::string_view conversation_jinja = R"jinja(
{%- macro without_thoughts(content) %}
  {%- set text = namespace(kept='', rest=content) %}
  {%- for _ in range(content.count('<think>\n')) %}
    {%- set before, opened, inside = text.rest.partition('<think>\n') %}
    {%- set thought, closed, after = inside.partition('\n</think>\n\n') %}
    {%- if closed %}{% set text.kept = text.kept + before %}{% set text.rest = after %}{% endif %}
  {%- endfor %}
  {{- (text.kept + text.rest).lstrip('\n') }}
{%- endmacro %}
{%- set empty_thought = '<think>\n\n</think>\n\n' %}
{%- set thinking = enable_thinking | default(true) %}
{%- set has_system = messages and messages[0].role == 'system' %}
{%- set system = (has_system and messages[0].content or default_system | default(own_system)) %}
{%- set system = system + (described_tools() if tools else '') %}
{%- set opening = system_part(system) if system else '' %}
{{- prefix_part() }}{{ cut }}{{ opening if not system_is_in_prompt }}
{%- for message in (messages[1:] if has_system else messages) %}
  {%- set previous = 'assistant' if loop.first else loop.previtem.role %}
  {%- if message.role == 'user' and previous == 'assistant' %}
    {{- cut }}{{ user_part((opening if system_is_in_prompt and loop.first else '') + message.content) }}
  {%- elif message.role == 'tool' and previous in ['assistant', 'tool'] %}
    {%- set before, _, after = result_part('{content}').partition('{content}') %}
    {{- '\n</tool_response>\n<tool_response>\n' if previous == 'tool' else cut ~ before }}{{ message.content }}
    {{- after if loop.last or loop.nextitem.role != 'tool' }}
  {%- elif message.role == 'assistant' and previous != 'assistant' %}
    {%- set content = (message.content or '') + (written_calls(message.tool_calls) if message.tool_calls else '') %}
    {%- if message.reasoning_content %}
      {%- set content = '<think>\n' + message.reasoning_content.strip('\n') + '\n</think>\n\n' + content %}
    {%- endif %}
    {%- set is_forgotten = not loop.last and not preserve_thinking | default(true) %}
    {%- set content = without_thoughts(content) if thinks and (thinking is false or is_forgotten) else content %}
    {%- set lacks_thought = thinks and not is_forgotten and '<think>' not in content and '</think>' not in content %}
    {{- asking }}{{ cut }}{{ empty_thought ~ cut if lacks_thought and not thinking }}
    {%- generation %}
      {{- empty_thought ~ cut if lacks_thought and thinking }}
      {{- (answer_part if not message.tool_calls else plain_part if tool_format else call_part)(content) }}
    {%- endgeneration %}
  {%- else %}
    {{- raise_exception('the roles must alternate between user or tool and assistant, but here is ' + message.role) }}
  {%- endif %}
{%- endfor %}
{{- asking ~ cut ~ (empty_thought if thinks and not thinking else '') if add_generation_prompt }}
)jinja";

std::string part_macro(std::string_view name, std::string_view part, const LlamaFactoryTemplate& entry) {
  const std::string eos = entry.stop_replaces_eos ? jinja_string(entry.stop) : "eos_token";
  std::vector<std::string> terms{"''"};
  for (const std::string& slot : split_at_placeholders(std::string(part))) {
    terms.push_back(slot == "{content}" ? "content"
                    : slot == "{bos}"   ? "cut ~ bos_token ~ cut"
                    : slot == "{eos}"   ? "cut ~ " + eos + " ~ cut"
                                        : jinja_string(slot));
  }
  if (terms.size() > 1) terms.erase(terms.begin());
  return fmt::format("{{%- macro {}_part(content) %}}{{{{ {} }}}}{{% endmacro %}}", name, join(terms, " ~ "));
}

Error unknown_template(std::string_view name) {
  std::vector<std::string> names;
  for (const LlamaFactoryTemplate& entry : llama_factory_templates()) names.emplace_back(entry.name);
  return bad_input("data.template is `{0}{1}`, which keel does not have. After `{0}` it takes {2}.",
                   llama_factory_prefix, printable(name), either(names));
}

}  // namespace

NamedTemplate llama_factory_template(std::string_view name) {
  const LlamaFactoryTemplate* found = find_llama_factory_template(name);
  if (found == nullptr) throw unknown_template(name);
  const LlamaFactoryTemplate& entry = *found;
  const std::vector<std::string> lines{
      part_macro("prefix", entry.prefix, entry),
      part_macro("system", entry.system, entry),
      part_macro("user", entry.user, entry),
      part_macro("result", entry.result.empty() ? entry.user : entry.result, entry),
      part_macro("answer", entry.answer, entry),
      part_macro("call", entry.call.empty() ? entry.answer : entry.call, entry),
      part_macro("plain", "{content}{eos}", entry),
      fmt::format("{{%- set asking, own_system = {}, {} %}}", jinja_string(entry.asking),
                  jinja_string(entry.default_system)),
      fmt::format("{{%- set thinks, system_is_in_prompt = {}, {} %}}", entry.thinks, entry.system_is_in_prompt),
      fmt::format("{{%- set style = tool_format or '{}' %}}", entry.tool_format),
      fmt::format("{{{{- raise_exception('tool_format must be one of: {0}') if style not in '{0}'.split() }}}}",
                  llama_factory_tool_formats)};
  NamedTemplate named{fmt::format("{}{}{}{}{}", join(lines, "\n"), hermes_macros, llama3_macros, tool_format_macros,
                                  conversation_jinja),
                      std::string(entry.stop)};
  // LLaMA-Factory adds its stop words to a tokenizer that lacks them, and no other marker.
  if (!entry.stop.empty()) named.markers = {named.stop};
  if (entry.name.starts_with("chatml")) named.markers.emplace_back("<|im_start|>");
  return named;
}

}  // namespace keel
