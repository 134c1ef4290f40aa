// For the tests against transformers. Each line of input is {"template": text, "variables": [{...}, ...]}, and each
// line of output lists, for each set of variables, {"text": text, "generations": [text, ...]} or {"error": text}.
#include <iostream>

#include "base/error.h"
#include "data/jinja/json.h"
#include "data/jinja/template.h"

namespace keel::jinja {
namespace {

Value outcome(const Template& compiled, const Members& variables) {
  try {
    const Rendered rendered = compiled.render(variables);
    Values generations;
    for (const auto& [begin, end] : rendered.generations)
      generations.push_back(text(rendered.text.substr(begin, end - begin)));
    return dict({{"text", text(rendered.text)}, {"generations", list(generations)}});
  } catch (const Error& error) {
    return dict({{"error", text(error.what())}});
  }
}

Value outcomes(const Value& request) {
  const Values cases = request.find("variables").items();
  Values all;
  try {
    const Template compiled(request.find("template").as_text());
    for (const Value& variables : cases) all.push_back(outcome(compiled, variables.members()));
  } catch (const Error& error) {
    all.assign(cases.size(), dict({{"error", text(error.what())}}));
  }
  return list(all);
}

}  // namespace
}  // namespace keel::jinja

int main() try {
  using namespace keel::jinja;
  for (std::string line; std::getline(std::cin, line);) std::cout << to_json(outcomes(from_json(line))) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
