#include "base/hash.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <new>

namespace keel {

Hasher::Hasher() : state_(XXH3_createState(), [](XXH3_state_s* state) { XXH3_freeState(state); }) {
  if (!state_) throw std::bad_alloc();
  XXH3_128bits_reset(state_.get());
}

Hasher& Hasher::add_bytes(std::string_view bytes) {
  XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
  return *this;
}

Hasher& Hasher::add_field(std::string_view text) {
  return add_field(static_cast<std::int64_t>(text.size())).add_bytes(text);
}

Hasher& Hasher::add_field(std::int64_t number) {
  return add_bytes({reinterpret_cast<const char*>(&number), sizeof number});
}

std::string Hasher::digest() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::uint64_t hash64(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace keel
