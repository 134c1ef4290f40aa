#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "train/observer.h"

// Ranks tell their supervisor what happens through standard output, which every launcher carries home.
namespace keel {

/// A sign of life from a rank that no other rank watches.
struct Pulse {
  int rank = 0;
  std::string host;
  std::string whereabouts;  ///< Empty in the last that it sends.
};

/// Turns each event into one line.
class Relay final : public Observer {
 public:
  explicit Relay(std::function<void(std::string_view)> send) : send_(std::move(send)) {}

  void note(std::string_view message) override { send("note", message); }
  void warn(std::string_view message) override { send("warn", message); }
  void result(std::string_view text) override { send("result", text); }
  void progress(std::string_view task, std::int64_t done_bytes, std::int64_t total_bytes) override;
  void updated(const UpdateMetrics& metrics, std::int64_t last_step) override;
  void evaluated(std::int64_t step, const Evaluation& result) override;
  void failed(const Error& error);
  void pulse(const Pulse& pulse);

 private:
  void send(std::string_view kind, std::string_view payload);

  std::function<void(std::string_view)> send_;
  std::int64_t last_percent_ = -1;
};

/// Turns a Relay's lines back into events.
class RelayReader {
 public:
  explicit RelayReader(Observer& observer) : observer_(observer) {}

  /// False if the line is not a Relay's.
  bool read(std::string_view line);
  /// The first that any rank reported. Later ones are its consequences or its copies.
  const std::optional<Error>& error() const { return error_; }
  bool has_updated() const { return has_updated_; }
  std::vector<Pulse> take_pulses() { return std::exchange(pulses_, {}); }

 private:
  Observer& observer_;
  std::optional<Error> error_;
  bool has_updated_ = false;
  std::vector<Pulse> pulses_;
};

}  // namespace keel
