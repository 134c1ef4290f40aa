// `keel train` with faults planted in its ranks, for tests/peers/comm/test_watchdog.py. KEEL_FAULTS holds triples of a
// rank, a fault and its seconds, as in "1 sleep 3 0 slow-disk 2".
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <sstream>
#include <thread>

#include "base/files.h"
#include "cli/run_commands.h"
#include "launch/environment.h"
#include "train/rank_context.h"

namespace keel {
namespace {

using Seconds = std::chrono::duration<double>;

std::optional<Seconds> planted(std::string_view fault) {
  const int own_rank = placement_from_environment(environment_variable).value_or(Placement{}).rank;
  std::istringstream words(environment_variable("KEEL_FAULTS").value_or(""));
  int rank = 0;
  std::string name;
  for (double seconds = 0; words >> rank >> name >> seconds;) {
    if (rank == own_rank && name == fault) return Seconds(seconds);
  }
  return std::nullopt;
}

void sleep_if_planted(std::string_view fault) { std::this_thread::sleep_for(planted(fault).value_or(Seconds(0))); }

void compute_if_planted(std::string_view fault) {
  const auto end = std::chrono::steady_clock::now() + planted(fault).value_or(Seconds(0));
  while (std::chrono::steady_clock::now() < end) {
  }
}

/// Hands a fault to the simulated device, which is the run's first plug-in.
void plant_in_device(const RunConfig& config, std::string_view fault, Seconds time) {
  void* plugin = ::dlopen(fs::absolute(config.plugins.names.at(0)).c_str(), RTLD_NOW | RTLD_NOLOAD);
  reinterpret_cast<void (*)(std::string_view, double)>(::dlsym(plugin, "keel_simulated_plant"))(fault, time.count());
}

/// Most faults strike in update 3, in the first backward pass of the second block.
class Saboteur final : public Liveness {
 public:
  explicit Saboteur(const RankContext& context)
      : liveness_(context.liveness),
        world_(context.world),
        config_(context.run.config),
        device_(context.device.where()) {}

  void entering(std::string_view phase) override { liveness_.entering(phase); }
  void failing() override { liveness_.failing(); }
  void finished(const Action& action, const Outline& outline) override { liveness_.finished(action, outline); }

  void holding(std::int64_t step, const std::function<std::vector<std::string>()>& records) override {
    liveness_.holding(step, records);
    is_due_ = step == 3;
    // Once only, since the next attempt resumes.
    if (++updates_ == 6 && step == 6 && planted("die")) std::raise(SIGKILL);
    sleep_if_planted("lag");
    if (step == 4 && planted("slow-kernels")) plant_in_device(config_, "slow-kernels", Seconds(0));
  }

  void starting(const Action& action, const Outline& outline) override {
    liveness_.starting(action, outline);
    if (action.kind != Action::Kind::backward || action.subject != 1 || !std::exchange(is_due_, false)) return;
    sleep_if_planted("sleep");
    compute_if_planted("compute");
    if (planted("extra-call")) world_.everyone().all_reduce({at::zeros({5}, device_)}).wait();
    if (planted("error")) throw failure("a planted error.");
    if (planted("out-of-memory")) at::empty({std::int64_t{1} << 40}, device_);
    if (planted("nccl-out-of-memory")) {
      C10_THROW_ERROR(DistBackendError,
                      "NCCL error, unhandled cuda error\nLast error:\nFailed to CUDA calloc 512 bytes");
    }
    for (const char* fault : {"long-kernel", "slow-kernels", "slow-link", "locked-driver"}) {
      if (const std::optional<Seconds> time = planted(fault)) plant_in_device(config_, fault, *time);
    }
  }

  bool is_asked_to_stop() const override { return liveness_.is_asked_to_stop(); }
  /// The fault asks for a call after the second update, and then leaves it out.
  bool wants_speeds_compared() const override {
    return (planted("skip-vote") && updates_ == 2) || liveness_.wants_speeds_compared();
  }
  void compare_speeds() override {
    if (!planted("skip-vote")) liveness_.compare_speeds();
  }

 private:
  Liveness& liveness_;
  const World& world_;
  const RunConfig& config_;
  at::Device device_;
  int updates_ = 0;
  bool is_due_ = false;
};

ExitStatus train_with_faults(const std::vector<std::string>& words) {
  const auto command = std::get<RunCommand>(parse_command_line(words));
  RankJob job = job_for(command);
  if (planted("old-version")) job.version = "0.0.1";
  job.work = [train = job.work](RunFile& run, const RankContext& context) {
    // Like a layout search, and like tokenising.
    context.world.together([] { compute_if_planted("search"); });
    context.world.together([] { std::jthread([] { compute_if_planted("tokenise"); }).join(); });
    const auto decide = [](const std::vector<std::string>& /*texts*/) {
      compute_if_planted("decide");
      return "";
    };
    context.world.confer([] { return ""; }, decide);
    Saboteur saboteur(context);
    train(run, {run, context.placement, context.device, context.world, context.observer, saboteur});
  };
  return run_job(job, words);
}

}  // namespace
}  // namespace keel

/// Takes the place of the C library's.
extern "C" int fsync(int descriptor) {  // NOLINT(readability-inconsistent-declaration-parameter-name)
  // The main thread syncs small files too, which would only make the test longer.
  if (::syscall(SYS_gettid) != ::getpid()) keel::sleep_if_planted("slow-disk");
  return static_cast<int>(::syscall(SYS_fsync, descriptor));
}

int main(int count, char** words) {
  try {
    return static_cast<int>(keel::train_with_faults({words + 1, words + count}));
  } catch (const std::exception&) {
    const keel::Error error = keel::current_error();
    keel::Console(stderr).error(error.what());
    return static_cast<int>(error.status());
  }
}
