#include "cli/stop_request.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <string_view>
#include <tuple>

namespace keel {
namespace {

// A signal handler can reach nothing else.
std::atomic<bool> stop_signal_came = false;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

void on_stop_signal(int signal) {
  const bool is_first = !stop_signal_came.exchange(true);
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

bool stop_was_requested() { return stop_signal_came; }

SignalKeeper::SignalKeeper() {
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGPIPE}) ::sigaction(signal, nullptr, &earlier_[signal]);
}

SignalKeeper::~SignalKeeper() {
  for (const auto& [signal, action] : earlier_) ::sigaction(signal, &action, nullptr);
  stop_signal_came = false;
}

}  // namespace keel
