#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/io/line_reader.h"

namespace keel {

struct ProcessSpec {
  std::string name;  ///< For messages: "mpirun", or "rank 3".
  std::vector<std::string> command;
  std::map<std::string, std::string> variables;  ///< Added to this process's own.
  bool is_launcher = false;                      ///< It is mpirun, which has ranks of its own to end.
  bool shares_memory = false;  ///< It is a CPU rank, which meets the others in memory that the supervisor makes.
};

/// A child with no input, whose two output streams are read here. It has a process group of its own, so that only
/// its parent hears a Ctrl-C, and it is ended when the object or the parent is.
class Process {
 public:
  explicit Process(const ProcessSpec& spec);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  const std::string& name() const { return name_; }
  LineReader& output() { return output_; }
  LineReader& errors() { return errors_; }

  /// waitpid's status, once the child has ended. It does not block.
  std::optional<int> status();
  void send_signal(int signal);
  /// Kills a rank, or tells a launcher to kill its ranks.
  void end();

 private:
  std::string name_;
  bool is_launcher_;
  pid_t id_ = -1;
  LineReader output_{-1};
  LineReader errors_{-1};
  std::optional<int> status_;
};

/// This process's variables.
std::map<std::string, std::string> own_variables();

}  // namespace keel
