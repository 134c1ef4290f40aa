#include "launch/stop_request.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <string_view>
#include <tuple>

#include "base/text.h"

namespace keel {
namespace {

// A signal handler can reach nothing else.
std::atomic<int> stop_signal = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

void on_stop_signal(int signal) {
  const bool is_first = stop_signal.exchange(signal) == 0;
  if (signal != SIGINT) return;
  if (!is_first) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
    return;
  }
  const int earlier_error = errno;
  for (const std::string_view text : {"\n", stopping_note, "\n"}) {
    if (::isatty(STDERR_FILENO) == 1) std::ignore = ::write(STDERR_FILENO, text.data(), text.size());
  }
  errno = earlier_error;
}

/// UCX, which MPI's library loads, takes SIGHUP for its debugging even if nohup has had it ignored. It is loaded before
/// keel, so this has it put back what it found.
[[gnu::constructor]] void take_sighup_back() {
  void* const give_back = ::dlsym(RTLD_DEFAULT, "ucs_debug_disable_signal");
  struct sigaction action{};
  ::sigaction(SIGHUP, nullptr, &action);
  Dl_info ucx{};
  Dl_info handler{};
  if (::dladdr(give_back, &ucx) != 0 && ::dladdr(reinterpret_cast<void*>(action.sa_handler), &handler) != 0 &&
      ucx.dli_fbase == handler.dli_fbase)
    reinterpret_cast<void (*)(int)>(give_back)(SIGHUP);
}

}  // namespace

void catch_stop_signals() {
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGUSR1}) {
    struct sigaction action{};
    // The supervisor depends on SIGUSR1.
    if (::sigaction(signal, nullptr, &action) != 0 || (action.sa_handler == SIG_IGN && signal != SIGUSR1)) continue;
    action = {};
    action.sa_handler = on_stop_signal;
    action.sa_flags = SA_RESTART;
    ::sigaction(signal, &action, nullptr);
  }
}

bool stop_was_requested() { return stop_signal != 0; }

void obey_stop_signal() {
  std::signal(stop_signal, SIG_DFL);
  std::raise(stop_signal);
}

std::string list_ignored_signals() {
  std::vector<std::string> numbers;
  for (const int signal : {SIGHUP, SIGINT}) {
    struct sigaction action{};
    if (::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN)
      numbers.push_back(std::to_string(signal));
  }
  return join(numbers, ",");
}

void ignore_what_the_supervisor_does() {
  for (const std::string& number : split(environment_variable(ignored_signals_variable).value_or(""), ',')) {
    if (const std::optional<int> signal = parse_count(number)) std::signal(*signal, SIG_IGN);
  }
}

SignalKeeper::SignalKeeper() {
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGPIPE}) ::sigaction(signal, nullptr, &earlier_[signal]);
}

SignalKeeper::~SignalKeeper() {
  for (const auto& [signal, action] : earlier_) ::sigaction(signal, &action, nullptr);
  stop_signal = 0;
}

}  // namespace keel
