#include <algorithm>
#include <sstream>

#include "example.h"

namespace example {
namespace {

constexpr std::string_view alphabet = "0123456789+=.";
constexpr int second_terms = 20;

keel::TokenId token_of(char character) { return static_cast<keel::TokenId>(alphabet.find(character)); }

}  // namespace

std::unique_ptr<keel::Dataset> open_sums(const keel::DataRequest& request) {
  int first = 0;
  int end = 0;
  std::string range = request.source.path;
  std::ranges::replace(range, '.', ' ');
  if (!(std::istringstream(range) >> first >> end) || first < 0)
    throw keel::bad_input("`{}` is not a range. Write it like 0..80.", request.source.path);

  return keel::make_dataset(request, std::int64_t{end - first} * second_terms, [first](std::int64_t index) {
    const std::int64_t a = first + index / second_terms;
    const std::int64_t b = index % second_terms;
    std::vector<keel::TokenId> tokens;
    std::ranges::transform(fmt::format("{}+{}={}.", a, b, a + b), std::back_inserter(tokens), token_of);
    return keel::next_token_sample(tokens);
  });
}

void label_answers(std::vector<keel::Sample>& batch, const keel::BatchContext& /*context*/) {
  for (keel::Sample& sample : batch) {
    const auto question = std::ranges::find(sample.tokens, token_of('=')) - sample.tokens.begin();
    std::fill_n(sample.targets.begin(), question, keel::no_target);
  }
}

}  // namespace example
