// Shows a run's samples to the comparisons with other tools, and to the benchmark:
//   dump_samples VOCABULARY END_TOKEN key=value...
// It prints a JSON line for each sample: those of every update in turn, then of validation and of the test.
#include <fmt/ranges.h>

#include "base/error.h"
#include "base/parallel.h"
#include "data/batching/batch_order.h"
#include "data/run_data.h"
#include "support/providers.h"

namespace keel {
namespace {

void print(std::string_view use, const Sample& sample) {
  fmt::println(R"({{"use": "{}", "tokens": {}, "targets": {}, "starts": {}}})", use, sample.tokens, sample.targets,
               sample.document_starts);
}

void dump(const std::vector<std::string>& arguments) {
  if (arguments.size() < 3) throw bad_input("usage: dump_samples VOCABULARY END_TOKEN key=value...");
  RunFile run = run_from_overrides({arguments.begin() + 2, arguments.end()});
  run.registry = provider_registry();
  const DatasetOptions options{.seq_length = run.config.data.seq_length.value(),
                               .vocabulary = std::stoi(arguments[0]),
                               .tokenizer = []() -> const Tokenizer& { throw bad_input("there is no tokenizer."); },
                               .fallback_end_token = std::stoi(arguments[1]),
                               .threads = available_cores()};
  Reporter silent;
  const RunData data = open_run_data(run, DataUse::train, options, silent);
  const BatchOrder order = data.order(run.config);
  for (std::int64_t step = 1; step <= run.config.train.stop_after.value_or(data.total_steps); ++step) {
    for (const std::int64_t index : order.batch(step)) print("train", data.train->sample(index));
  }
  for (const auto& [use, dataset] : {std::pair{"eval", data.eval.get()}, {"test", data.test.get()}}) {
    for (std::int64_t index = 0; dataset != nullptr && index < dataset->size(); ++index)
      print(use, dataset->sample(index));
  }
}

}  // namespace
}  // namespace keel

int main(int count, char** arguments) {
  try {
    keel::dump({arguments + 1, arguments + count});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
