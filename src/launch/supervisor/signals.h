#pragma once

#include <csignal>

namespace keel {

/// While it lives, the signals that ask the supervisor to stop or to pause are held back and can be read.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

  /// Takes in those that have come. True if Ctrl-Z was among them.
  bool read();
  bool asks_to_stop() const { return stop_signal_ != 0; }
  /// A Ctrl-C has followed the request to stop.
  bool insists() const { return insists_; }
  /// The process is to die of the signal, once this object is gone.
  void obey() { obeys_ = true; }

 private:
  sigset_t earlier_mask_{};
  int descriptor_;
  int stop_signal_ = 0;
  bool insists_ = false;
  bool obeys_ = false;
};

}  // namespace keel
