// Trains until the held-out loss is below a goal. Usage: train_until GOAL RUN.yaml [key=value...]
#include <keel/keel.h>

#include <cstdlib>
#include <iostream>

int main(int argc, char** argv) {
  if (argc < 3) return EXIT_FAILURE;
  const double goal = std::strtod(argv[1], nullptr);
  bool is_reached = false;

  keel::Callbacks callbacks;
  callbacks.on_update = [](const keel::UpdateMetrics& update) {
    std::cout << "update " << update.step << ": " << update.loss << '\n';
  };
  callbacks.on_evaluation = [&](std::int64_t step, const keel::Evaluation& result) {
    std::cout << "evaluation " << step << ": " << result.loss << ", accuracy " << result.metrics.at("accuracy") << '\n';
    is_reached = result.loss < goal;
  };
  callbacks.should_stop = [&] { return is_reached; };

  try {
    keel::RunConfig config = keel::read_run_config({argv + 2, argv + argc});
    config.eval.metrics.names = {"accuracy"};
    keel::train(config, callbacks);
  } catch (const keel::Error& error) {
    std::cerr << "error: " << error.what() << '\n';
    return static_cast<int>(error.status());
  }
  std::cout << (is_reached ? "Reached the goal.\n" : "Did not reach the goal.\n");
}
