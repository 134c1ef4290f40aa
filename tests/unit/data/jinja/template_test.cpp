#include "data/jinja/template.h"

#include <gmock/gmock.h>
#include <simdjson.h>

#include <future>

#include "base/error.h"
#include "data/jinja/json.h"

// What Jinja itself defines is compared with transformers in tests/peers/data/test_jinja.py.
namespace keel::jinja {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

std::string rendered(std::string_view source, const Members& variables = {}) {
  return Template(source).render(variables).text;
}

std::string refusal(std::string_view source) {
  try {
    return "rendered " + rendered(source);
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), ExitStatus::bad_input);
    return error.what();
  }
}

TEST(Jinja, FaultsNameTheirCauseAndLine) {
  EXPECT_EQ(refusal("a\n{% if true %}\n{{ raise_exception('No ' ~ 'tools') }}{% endif %}"),
            "it raises the error \"No tools\" (line 3)");
  EXPECT_EQ(refusal("{% set m = {} %}\n\n{{ 'a' + m.content }}\n\n"), "'content' is undefined (line 3)");
  EXPECT_EQ(refusal("\n{{ 'a' + none }}"), "it cannot add str and None (line 2)");
  EXPECT_EQ(refusal("{# a\nb #}{{ 1 | shout }}"), "it uses the unknown filter 'shout' (line 2)");
  EXPECT_EQ(refusal("{{ [].append(1) }}"), "list has no method 'append' that a template may call (line 1)");
  EXPECT_EQ(refusal("\n{% include 'x' %}"), "it has an unknown or misplaced tag 'include' (line 2)");
  EXPECT_EQ(refusal("{% for a in b %}"), "it ends inside a block (line 1)");
}

TEST(Jinja, ARunawayTemplateIsStopped) {
  const std::string doubling = "{% set n = namespace(v=['x']) %}{% for a in range(99) %}{% set n.v = ";
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{{ " + std::string(9999, '(') + std::string(9999, ')') + " }}", "nested too deeply"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "calls itself too deeply"},
      {"{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "calls itself too deeply"},
      {"{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "too many steps"},
      {doubling + "n.v ~ n.v %}{% endfor %}", "too large"},
      {doubling + "[n.v, n.v] %}{% endfor %}", "too large"},
      {"{% set n = namespace(v=0) %}{% for a in range(9999) %}{% set n.v = [n.v] %}{% endfor %}", "nested too deeply"},
      {"{{ 'ab' * 10 ** 15 }}", "too large"},
      {"{{ '{:99999999999}'.format(1) }}", "too large"},
      {"{{ 9 ** (9 ** 9) }}", "too large"},
  };
  for (const auto& [source, cause] : cases) EXPECT_THAT(refusal(source), HasSubstr(cause)) << source;
}

TEST(Jinja, TheLimitsGrowWithTheInput) {
  const Template gathering(
      "{% set n = namespace(all='') %}{% for m in messages %}{% set n.all = n.all + m.content.strip() + ';' %}"
      "{% endfor %}{{ n.all }}");
  const auto messages = [](std::size_t count, std::size_t size) {
    return Members{{"messages", list(Values(count, dict({{"content", text(std::string(size, 'a'))}})))}};
  };
  EXPECT_EQ(gathering.render(messages(1, 40'000'000)).text.size(), 40'000'001);
  EXPECT_EQ(gathering.render(messages(10'000, 999)).text.size(), 10'000'000);
  EXPECT_EQ(rendered("{% for a in messages %}{% for b in messages %}{% endfor %}{% endfor %}.", messages(2100, 1)),
            ".");
}

TEST(Jinja, GenerationBlocksAreGivenInBytes) {
  const Template marked("é{% for a in ['ü', 'b'] %}{% generation %}{{ a }}!{% endgeneration %} {% endfor %}");
  EXPECT_THAT(marked.render({}).generations, ElementsAre(Pair(2, 5), Pair(6, 8)));
  EXPECT_TRUE(marked.has_generation_marks());
  EXPECT_FALSE(Template("{{ generation }}").has_generation_marks());
}

TEST(Jinja, MentionsAreWholeNamesAndConstants) {
  const Template source("{{ tools }}{{ m.tool_calls }}{{ m.role in ['tool', 'user'] }} documents {# image #}");
  for (const char* word : {"tools", "tool_calls", "tool"}) EXPECT_TRUE(source.mentions(word)) << word;
  for (const char* word : {"too", "documents", "image"}) EXPECT_FALSE(source.mentions(word)) << word;
}

TEST(Jinja, TheLaterVariableWins) { EXPECT_EQ(rendered("{{ a }}", {{"a", integer(1)}, {"a", real(2)}}), "2.0"); }

TEST(Jinja, TheClockStandsStillUnlessItIsGiven) {
  EXPECT_EQ(rendered("{{ strftime_now('%d %b %Y %T') }}"), "26 Jul 2024 00:00:00");
  EXPECT_EQ(rendered("{{ strftime_now('%Y-%m') }}", {{"keel_now", integer(1'000'000'000)}}), "2001-09");
}

TEST(Jinja, AStrayByteIsOneCharacterThatNothingChanges) {
  EXPECT_EQ(rendered("{{ a | length }}{{ a | trim | upper }}{{ a[::-1] }}{{ a | tojson(true) }}{{ [a] }}",
                     {{"a", text("\xFFé\xFF")}}),
            "3\xFFÉ\xFF\xFFé\xFF\"\xFF\\u00e9\xFF\"['\xFFé\xFF']");
}

TEST(Jinja, ThreadsShareATemplateAndItsVariables) {
  const Template shared(
      "{% set n = namespace(t=a) %}{% for i in range(500) %}{% set n.t = n.t + a[0] %}{% endfor %}{{ n.t | length }}");
  const Members variables{{"a", text("é")}};
  std::vector<std::future<std::string>> results(4);
  for (auto& result : results) result = std::async(std::launch::async, [&] { return shared.render(variables).text; });
  for (auto& result : results) EXPECT_EQ(result.get(), "501");
}

TEST(Jinja, JsonIsReadAndWrittenAsPythonDoes) {
  const std::string json = R"({"z": [1, -0.0, 1e+16, 18446744073709551615, null, true], "a": {"é\n": "\u0001"}})";
  EXPECT_EQ(to_json(from_json(json)), json);
  simdjson::dom::parser parser;
  EXPECT_EQ(from_json(parser.parse(json).value()), from_json(json));
  EXPECT_EQ(to_json(from_json(R"( {"a":1,"b":1E2,"a":-123456789012345678901234567890} )")),
            R"({"a": -123456789012345678901234567890, "b": 100.0})");
  EXPECT_EQ(to_json(from_json("[NaN,-Infinity]")), "[NaN, -Infinity]");
  EXPECT_EQ(from_json("\"x\""), text("x"));
  for (const char* malformed :
       {"", "1, 2", "1] [2", "{'a': 1}", "[1,]", "01", "tru", "{\"a\" 1}", "\"\xFF\"", "[1", "1]"})
    EXPECT_THROW(from_json(malformed), Error) << malformed;
}

}  // namespace
}  // namespace keel::jinja
