#pragma once

#include <optional>
#include <string>
#include <vector>

namespace keel {

/// A rank that a signal ended.
struct Death {
  std::string rank;  ///< "rank 3"
  std::string host;  ///< Or "".
  int signal = 0;
};

/// mpirun explains itself in paragraphs between lines of dashes, and MPI in lines with stars. They are held back,
/// since they would bury a rank's own message.
class LauncherRemarks {
 public:
  /// False if the line is not mpirun's.
  bool take(const std::string& line);
  std::string text() const;
  std::optional<Death> death() const;

 private:
  std::string word_after(std::string_view first, std::string_view second) const;

  bool in_paragraph_ = false;
  std::vector<std::string> words_;
};

}  // namespace keel
