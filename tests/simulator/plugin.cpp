// The device `simulated`. It is set by variables, since a run's `plugin_options` may not change when it resumes:
//   KEEL_SIMULATED_DEVICES  how many there are (8)
//   KEEL_SIMULATED_NO_FP64  if set, it lacks fp64, as an Ascend NPU does
//   KEEL_SIMULATED_NO_BF16  if set, it says that it lacks bf16, as a V100 does
//   KEEL_SIMULATED_NO_ALLTOALL  if set, its groups have no all-to-all
//   KEEL_SIMULATED_GROUP_BYTES  what each group takes of the free memory, as a communicator does (0)
//   KEEL_SIMULATED_HUNG     if set, it finishes no work from the start
//   KEEL_SIMULATED_REPORT   a folder, which gets the counts of each device as RANK.json
//   KEEL_SIMULATED_ALIAS    a second name, under which `device: auto` may choose it
//   KEEL_SIMULATED_KERNELS  if set, it has kernels that take only contiguous tensors; if `strided`, it claims more
#include <fstream>

#include "base/text.h"
#include "collectives.h"
#include "keel/device.h"
#include "kernels.h"
#include "machine.h"

namespace keel::simulator {
namespace {

int count_devices() { return parse_count(environment_variable("KEEL_SIMULATED_DEVICES").value_or("8")).value(); }

bool is_given_fp64() { return !environment_variable("KEEL_SIMULATED_NO_FP64"); }

/// Nothing is registered until now, so that a run on another device is left alone.
void open_device(at::Device device) {
  Machine::get().set_index(device.index());
  if (environment_variable("KEEL_SIMULATED_HUNG")) Machine::get().delay(std::chrono::hours(1));
  if (c10::is_privateuse1_backend_registered()) return;
  register_runtime(count_devices());
  register_operators(is_given_fp64());
}

std::vector<std::pair<std::string, std::string>> list_counts() {
  const std::lock_guard lock(Machine::get().mutex);
  const Counts& counts = Machine::get().counts;
  return {{"operations", std::to_string(counts.operations)},
          {"uploads", std::to_string(counts.uploads)},
          {"downloads", std::to_string(counts.downloads)},
          {"side uploads", std::to_string(counts.side_uploads)},
          {"side downloads", std::to_string(counts.side_downloads)},
          {"collectives", std::to_string(counts.collectives)},
          {"all-to-alls", std::to_string(counts.all_to_alls)},
          {"all-to-all bytes", std::to_string(counts.all_to_all_bytes)},
          {"overlapped all-to-all bytes", std::to_string(counts.overlapped_all_to_all_bytes)},
          {"waits", std::to_string(counts.synchronisations)},
          {"background waits", std::to_string(counts.background_synchronisations)},
          {"peak bytes", std::to_string(counts.peak_bytes)}};
}

void write_report() {
  const std::optional<std::string> folder = environment_variable("KEEL_SIMULATED_REPORT");
  if (!folder) return;
  const Machine& machine = Machine::get();
  std::ofstream report(fmt::format("{}/{}.json", *folder, environment_variable("RANK").value_or("0")));
  report << "{";
  for (const auto& [name, count] : list_counts()) report << fmt::format(R"("{}": {}, )", name, count);
  const std::set<std::string>& operators = machine.counts.operators;
  report << fmt::format(R"("operators": ["{}"]}})", join({operators.begin(), operators.end()}, R"(", ")"));
}

}  // namespace
}  // namespace keel::simulator

/// For tests/unit/launch/faulty_keel.cpp. The work is still done at once, but the device says that it takes `seconds`.
extern "C" [[gnu::visibility("default")]] void keel_simulated_plant(std::string_view fault, double seconds) {
  keel::simulator::Machine& machine = keel::simulator::Machine::get();
  const auto time = std::chrono::duration_cast<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds));
  if (fault == "long-kernel") machine.delay(time);
  if (fault == "slow-kernels") machine.faults.each_operation = time;
  if (fault == "slow-link") machine.faults.next_collective = time;
  if (fault == "locked-driver") machine.faults.waits_lock_driver = true;
}

KEEL_PLUGIN(registry, options) {
  using namespace keel::simulator;
  keel::DeviceKind kind{.noun = "simulated device",
                        .visibility_variable = "KEEL_SIMULATED_DEVICES",
                        .is_automatic = false,
                        .has_fp64 = is_given_fp64(),
                        .count = count_devices,
                        .open = open_device,
                        .close = write_report,
                        .connect = connect_ranks,
                        .describe = list_counts,
                        .has_bf16 = [] { return !keel::environment_variable("KEEL_SIMULATED_NO_BF16"); }};
  if (const auto claim = keel::environment_variable("KEEL_SIMULATED_KERNELS")) {
    kind.make_kernels = make_contiguous_kernels;
    if (claim == "strided") kind.kernels_take_strides = true;
  }
  registry.add("simulated", kind);
  kind.is_automatic = true;
  if (const auto alias = keel::environment_variable("KEEL_SIMULATED_ALIAS")) registry.add(*alias, kind);
}
