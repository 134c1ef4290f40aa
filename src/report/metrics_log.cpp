#include "report/metrics_log.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <fstream>

namespace keel {
namespace {

/// 0 if the line names none.
std::int64_t step_of(const std::string& line) {
  constexpr std::string_view key = "\"step\":";
  const std::size_t at = line.find(key);
  if (at == std::string::npos) return 0;
  const std::size_t digits = std::min(line.find_first_not_of(' ', at + key.size()), line.size());
  std::int64_t step = 0;
  std::from_chars(line.data() + digits, line.data() + line.size(), step);
  return step;
}

File open_after(const fs::path& path, std::int64_t step) {
  File file = File::extend(path);
  std::ifstream lines(path, std::ios::binary);
  std::uintmax_t kept = 0;
  // A last line with no line end was cut short by a crash.
  for (std::string line; std::getline(lines, line) && !lines.eof() && step_of(line) <= step;) kept += line.size() + 1;
  fs::resize_file(path, kept);
  return file;
}

}  // namespace

MetricsLog::MetricsLog(const OutputConfig& output, std::int64_t resumed_step) : file_(open_after(fs::path(output.dir) / "metrics.jsonl", resumed_step)) {}

void MetricsLog::add_update(const UpdateMetrics& metrics) {
  file_.write(fmt::format(
      R"({{"step": {}, "loss": {}, "grad_norm": {}, "lr": {}, "tokens": {}, "seconds": {:.6f}, "skipped": {}}})"
      "\n",
      metrics.step, json_number(metrics.loss), json_number(metrics.grad_norm), json_number(metrics.lr), metrics.tokens,
      metrics.seconds, metrics.skipped));
}

void MetricsLog::add_evaluation(std::int64_t step, double loss) {
  file_.write(fmt::format(R"({{"step": {}, "eval_loss": {}}})"
                          "\n",
                          step, json_number(loss)));
}

void MetricsLog::add_test(std::int64_t step, double loss) {
  file_.write(fmt::format("{{\"step\": {}, \"test_loss\": {}}}\n", step, json_number(loss)));
}

void MetricsLog::add_memory(std::int64_t /*step*/, const MemoryUse& /*memory*/) {}

void MetricsLog::finish() { sync(); }

std::string json_number(double value) {
  if (!std::isfinite(value)) return "null";
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

}  // namespace keel
