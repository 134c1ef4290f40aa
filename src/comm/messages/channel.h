#pragma once

#include <cstdint>
#include <vector>

namespace keel::messages {

struct Message {
  char* bytes;
  std::int64_t size;
  int peer;  ///< By its rank in the group.
};

/// Carries bytes between the members of one group. Between two members, messages arrive in the order sent.
class Channel {
 public:
  virtual ~Channel() = default;

  /// Begins them all, once the last ones are done. A receive takes only a send that has its tag.
  virtual void post(const std::vector<Message>& sends, const std::vector<Message>& receives, std::uint64_t tag) = 0;
  /// Moves what it can without waiting. True once all that was posted is done, and its memory may be used again.
  virtual bool advance() = 0;
};

}  // namespace keel::messages
