#pragma once

#include <csignal>
#include <map>
#include <string>

// How a rank hears that it should save and exit.
namespace keel {

/// From now on SIGTERM, SIGINT, SIGHUP and SIGUSR1 only ask this process to stop, and a SIGINT after any of them ends
/// it. One that the process was started to ignore stays ignored.
void catch_stop_signals();

bool stop_was_requested();
/// Ends the process as the signal that asked it to stop would have.
void obey_stop_signal();

/// mpirun gives its ranks the default for every signal, so the supervisor tells them which it was started to ignore.
constexpr const char* ignored_signals_variable = "KEEL_IGNORED_SIGNALS";
std::string list_ignored_signals();
void ignore_what_the_supervisor_does();

/// Puts back the handlers that a run changes, and forgets its request to stop, for a program that goes on afterwards.
class SignalKeeper {
 public:
  SignalKeeper();
  SignalKeeper(const SignalKeeper&) = delete;
  SignalKeeper& operator=(const SignalKeeper&) = delete;
  ~SignalKeeper();

 private:
  std::map<int, struct sigaction> earlier_;
};

/// What a person is told after the first.
constexpr char stopping_note[] = "Saving after this update. Ctrl-C ends the run at once, without saving.";

}  // namespace keel
