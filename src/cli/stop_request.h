#pragma once

// How a rank hears that it should save and exit.
namespace keel {

/// From now on SIGTERM, SIGINT, SIGHUP and SIGUSR1 only ask this process to stop, and a SIGINT after any of them ends
/// it. One that the process was started to ignore stays ignored.
void catch_stop_signals();

bool stop_was_requested();

/// What a person is told after the first.
constexpr char stopping_note[] = "Saving after this update. Ctrl-C ends the run at once, without saving.";

}  // namespace keel
