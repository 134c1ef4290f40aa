#pragma once

#include <string>
#include <vector>

namespace keel {

struct Fact {
  std::string subject;
  std::string value;
  bool must_match = false;  ///< Across the ranks of a run.
};

/// What `keel doctor` finds in one process.
struct Findings {
  std::vector<Fact> facts;
  std::vector<std::string> problems;  ///< Each says what to do.
};

/// keel and the libraries that it has loaded. With `asks_launcher` it also runs `mpirun --version`.
void examine_libraries(Findings& findings, bool asks_launcher);

/// The processor, its instruction sets, the memory, and any GPUs with their driver.
void examine_hardware(Findings& findings);

}  // namespace keel
