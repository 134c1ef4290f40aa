#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/error.h"
#include "train/observer.h"

// Ranks tell their supervisor what happens through standard output, which every launcher carries home.
namespace keel {

/// Turns each event into one line.
class Relay final : public Observer {
 public:
  explicit Relay(std::function<void(std::string_view)> send) : send_(std::move(send)) {}

  void note(std::string_view message) override { send("note", message); }
  void warn(std::string_view message) override { send("warn", message); }
  void result(std::string_view text) override { send("result", text); }
  void progress(std::string_view task, std::int64_t done_bytes, std::int64_t total_bytes) override;
  void updated(const UpdateMetrics& metrics, std::int64_t last_step) override;
  void evaluated(std::int64_t step, double loss) override;
  void failed(const Error& error);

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

 private:
  Observer& observer_;
  std::optional<Error> error_;
};

}  // namespace keel
