#include "data/chat/named/llama_factory_template.h"

#include "base/error.h"
#include "base/text.h"
#include "data/chat/named/llama_factory_table.h"
#include "data/chat/named/llama_factory_tools.h"
#include "data/chat/named/template_parts.h"
#include "data/chat/named/wording.h"
#include "data/chat/template_source.h"

namespace keel {
namespace {

/// It follows the parts, which are macros. LLaMA-Factory tokenises each part, and each end token in it, apart.
constexpr std::string_view conversation_jinja = R"jinja(
{%- macro without_thoughts(content) %}
  {%- set text = namespace(kept='', rest=content) %}
  {%- for _ in range(content.count(thought_start)) %}
    {%- set before, opened, inside = text.rest.partition(thought_start) %}
    {%- set thought, closed, after = inside.partition(thought_end) %}
    {%- if closed %}{% set text.kept = text.kept + before %}{% set text.rest = after %}{% endif %}
  {%- endfor %}
  {{- (text.kept + text.rest).lstrip('\n') }}
{%- endmacro %}
{%- set thinking = enable_thinking | default(true) %}
{%- set has_system = messages and messages[0].role == 'system' %}
{%- set system = (has_system and messages[0].content or default_system | default(own_system)) %}
{%- if tools %}
  {%- set listed = tools_part(tools | map(attribute='function') | list | tojson) if not tool_format %}
  {%- set system = system + (listed or described_tools()) %}
{%- endif %}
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
    {%- set content = message.content or '' %}
    {%- if message.reasoning_content %}
      {%- set content = thought_start + message.reasoning_content.strip('\n') + thought_end + content %}
    {%- endif %}
    {%- set is_forgotten = not loop.last and not preserve_thinking | default(true) %}
    {%- set content = without_thoughts(content) if thinks and (thinking is false or is_forgotten) else content %}
    {%- set content = content + (written_calls(message.tool_calls) if message.tool_calls else '') %}
    {%- set has_thought = thought_start | trim in content or thought_end | trim in content %}
    {%- set lacks_thought = thinks and not is_forgotten and not has_thought %}
    {{- asking }}{{ cut }}{{ empty_thought ~ cut if lacks_thought and not thinking }}
    {%- generation %}
      {{- empty_thought ~ cut if lacks_thought and thinking }}
      {{- (answer_part if not message.tool_calls else plain_part if tool_format else call_part)(content) }}
    {%- endgeneration %}
    {{- cut ~ eos_token ~ cut if prints_one_end and loop.last and not add_generation_prompt }}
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
      part_macro("plain", entry.prints_one_end ? "{content}" : "{content}{eos}", entry),
      part_macro("tools", entry.tools, entry),
      fmt::format(
          "{{%- set thought_start, thought_end, empty_thought = {}, {}, {} %}}", jinja_string(entry.thought.opening),
          jinja_string(entry.thought.closing),
          jinja_string(
              std::string(entry.opens_empty_thought ? entry.thought.opening : "").append(entry.thought.closing))),
      fmt::format("{{%- set asking, own_system = {}, {} %}}", jinja_string(entry.asking),
                  jinja_string(entry.default_system)),
      fmt::format("{{%- set thinks, system_is_in_prompt, prints_one_end = {}, {}, {} %}}", entry.thinks,
                  entry.system_is_in_prompt, entry.prints_one_end),
      fmt::format("{{%- set style = tool_format or '{}' %}}", entry.tool_format),
      fmt::format("{{{{- raise_exception('tool_format must be one of: {0}') if style not in '{0}'.split() }}}}",
                  llama_factory_tool_formats)};
  NamedTemplate named{fmt::format("{}{}{}{}{}", join(lines, "\n"), hermes_macros, llama3_macros, tool_format_macros,
                                  conversation_jinja),
                      std::string(entry.stop)};
  // LLaMA-Factory adds its stop words to a tokenizer that lacks them, and no other marker.
  if (!entry.stop.empty()) named.markers = {named.stop};
  if (!entry.other_stops.empty()) std::ranges::copy(split(entry.other_stops, ' '), std::back_inserter(named.markers));
  named.prints_one_end = entry.prints_one_end;
  return named;
}

}  // namespace keel
