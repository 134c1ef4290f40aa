#include "launch/supervisor/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

namespace keel {

HeldSignals::HeldSignals() {
  sigset_t held;
  ::sigemptyset(&held);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGTSTP}) {
    // nohup's choice stands.
    struct sigaction action{};
    if (::sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) ::sigaddset(&held, signal);
  }
  ::pthread_sigmask(SIG_BLOCK, &held, &earlier_mask_);
  descriptor_ = ::signalfd(-1, &held, SFD_CLOEXEC | SFD_NONBLOCK);
}

HeldSignals::~HeldSignals() {
  read();
  ::close(descriptor_);
  ::pthread_sigmask(SIG_SETMASK, &earlier_mask_, nullptr);
  if (obeys_) std::raise(stop_signal_);
}

bool HeldSignals::read() {
  bool pauses = false;
  for (signalfd_siginfo info{}; ::read(descriptor_, &info, sizeof(info)) > 0;) {
    const auto signal = static_cast<int>(info.ssi_signo);
    if (signal == SIGTSTP) {
      pauses = true;
    } else if (stop_signal_ == 0 || signal == SIGINT) {
      insists_ = stop_signal_ != 0;
      stop_signal_ = signal;
    }
  }
  return pauses;
}

}  // namespace keel
