#pragma once

#include "comm/placement.h"
#include "comm/watch/watchdog.h"
#include "launch/console.h"
#include "launch/rank/relay.h"

namespace keel {

/// Takes the console's place for a program that uses keel as a library.
struct Display {
  Observer* observer = nullptr;
  std::function<void(const Error&)> failed;  ///< Called on every rank that has the error.
};

/// Where a rank's words go: to its supervisor, or else to the user.
class RankOutput {
 public:
  /// `advice` follows the message on a lost rank.
  RankOutput(const Placement& placement, std::FILE* status, std::string advice, Display display);

  Observer& observer();
  /// For an error that all ranks throw. Returns the status to exit with.
  ExitStatus report_shared(const Error& error);
  /// For one that other ranks may know nothing of. Returns it as it was shown.
  Error report_own(const Error& error);
  /// Their `end` ends the process.
  watch::Alarms alarms() const;

 private:
  [[noreturn]] void end_process(const Error& error, bool announces) const;

  const Placement& placement_;
  std::string supervisor_;  // how it started this rank, or ""
  std::string advice_;
  Display display_;
  Console console_;
  Relay relay_;
  Observer silent_;
};

}  // namespace keel
