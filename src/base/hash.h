#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace keel {

/// XXH3, for cache keys and checksums. It is no defence against forgery.
class Hasher {
 public:
  Hasher();
  /// Continues one stream of bytes: the digest does not depend on how the stream is cut.
  Hasher& add_bytes(std::string_view bytes);
  /// Adds the text with its length, so that ("ab", "c") and ("a", "bc") differ.
  Hasher& add_field(std::string_view text);
  Hasher& add_field(std::int64_t number);
  /// 32 hexadecimal digits.
  std::string digest() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

std::uint64_t hash64(std::string_view bytes);

}  // namespace keel
