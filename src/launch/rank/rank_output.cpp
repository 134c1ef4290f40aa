#include "launch/rank/rank_output.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <thread>

#include "base/text.h"
#include "launch/environment.h"

namespace keel {
namespace {

using namespace std::chrono_literals;

/// Past stdio, whose locks a stuck main thread may hold.
void write_unbuffered(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(descriptor, text.data(), text.size());
    if (written < 0 && errno != EINTR) return;
    text.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

Relay relay_to_supervisor() {
  return Relay([](std::string_view line) { write_unbuffered(STDOUT_FILENO, line); });
}

/// The daemon that keel's mpirun started on this machine would wait for a cut network for minutes.
void end_mpi_daemon() {
  const pid_t parent = ::getppid();
  std::string name;
  std::ifstream(fmt::format("/proc/{}/comm", parent)) >> name;
  if (name == "prted" || name == "orted") ::kill(parent, SIGKILL);
}

}  // namespace

RankOutput::RankOutput(const Placement& placement, std::FILE* status, std::string advice, Display display)
    : placement_(placement),
      supervisor_(environment_variable(supervised_variable).value_or("")),
      advice_(std::move(advice)),
      display_(std::move(display)),
      console_(status),
      relay_(relay_to_supervisor()) {}

Observer& RankOutput::observer() {
  if (placement_.rank == 0 && display_.observer != nullptr) return *display_.observer;
  return placement_.rank > 0 ? silent_ : supervisor_.empty() ? static_cast<Observer&>(console_) : relay_;
}

ExitStatus RankOutput::report_shared(const Error& error) {
  if (!supervisor_.empty()) {
    relay_.failed(error);
    // The supervisor has the status. Any other would make mpirun drop output that is still on its way.
    return ExitStatus::done;
  }
  if (display_.failed) display_.failed(error);
  if (!display_.failed && placement_.rank == 0) console_.error(error.what());
  return error.status();
}

Error RankOutput::report_own(const Error& error) {
  // The cause may be a lost rank, which the watchdog is about to name. Or rank 0 has met the same fault, and once it
  // exits the others are ended.
  if (placement_.ranks > 1)
    std::this_thread::sleep_for(placement_.rank == 0 ? 200ms : supervisor_.empty() ? 5s : 700ms);
  Error named =
      placement_.rank == 0 ? error : Error(error.status(), fmt::format("rank {}: {}", placement_.rank, error.what()));
  display_.failed ? display_.failed(named) : supervisor_.empty() ? console_.error(named.what()) : relay_.failed(named);
  return named;
}

watch::Alarms RankOutput::alarms() const {
  watch::Alarms alarms{.end = [this](const Error& error, bool announces) { end_process(error, announces); }};
  if (supervisor_.empty()) return alarms;
  alarms.pulse = [rank = placement_.rank, host = watch::own_host_name()](const std::string& whereabouts) {
    relay_to_supervisor().pulse({rank, host, whereabouts});
  };
  return alarms;
}

void RankOutput::end_process(const Error& error, bool announces) const {
  if (!supervisor_.empty()) {
    // Each machine may have a supervisor of its own, which shows the first message that it gets.
    if (announces || supervisor_ == "direct" || placement_.local_rank == 0) relay_to_supervisor().failed(error);
  } else if (announces) {
    constexpr std::size_t longest = 4000;
    write_unbuffered(STDERR_FILENO, fmt::format("{}error: {}{}\n", ::isatty(STDERR_FILENO) == 1 ? "\r\x1b[K" : "",
                                                printable(error.what(), longest), advice_));
  }
  std::signal(SIGTERM, SIG_DFL);
  if (supervisor_ == "mpirun") {
    // The supervisor has mpirun end every rank that it can still reach.
    std::this_thread::sleep_for(1500ms);
    end_mpi_daemon();
  } else if (placement_.ranks > 1) {
    // A launcher may drop output once a rank has failed.
    std::this_thread::sleep_for(300ms);
  }
  ::_exit(static_cast<int>(error.status()));
}

}  // namespace keel
