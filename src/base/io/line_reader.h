#pragma once

#include <string>
#include <vector>

namespace keel {

/// Cuts what arrives on a descriptor, which it does not own, into lines.
class LineReader {
 public:
  explicit LineReader(int descriptor) : descriptor_(descriptor) {}

  /// Reads once, and returns the lines that this completes, without their line ends. The end of the input completes
  /// the last.
  std::vector<std::string> read();
  bool at_end() const { return at_end_; }
  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
  std::string unfinished_;
  bool at_end_ = false;
};

}  // namespace keel
