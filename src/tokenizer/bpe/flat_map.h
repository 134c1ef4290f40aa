#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "base/hash.h"
#include "base/random.h"

namespace keel::tokenizer {

/// An insert-only hash table with open addressing. Encoding is mostly look-ups, and here one costs
/// a single cache miss where std::unordered_map takes three.
template <typename Key, typename Value>
class FlatMap {
 public:
  const Value* find(Key key) const {
    const Slot& slot = slots_[locate(key, tag_of(key))];
    return slot.tag == 0 ? nullptr : &slot.value;
  }

  /// Inserts, or replaces the key's value.
  void set(Key key, Value value) {
    if (2 * count_ >= slots_.size()) grow();
    const std::uint32_t tag = tag_of(key);
    Slot& slot = slots_[locate(key, tag)];
    if (slot.tag == 0) ++count_;
    slot = {key, value, tag};
  }

 private:
  struct Slot {
    Key key{};
    Value value{};
    std::uint32_t tag = 0;  ///< The key's hash, which is never 0; 0 marks a free slot.
  };

  static constexpr std::uint32_t used_bit = 1U << 31;
  static std::uint32_t tag_of(std::uint64_t key) { return static_cast<std::uint32_t>(scramble64(key)) | used_bit; }
  static std::uint32_t tag_of(std::string_view key) { return static_cast<std::uint32_t>(hash64(key)) | used_bit; }

  std::size_t locate(Key key, std::uint32_t tag) const {
    const std::size_t mask = slots_.size() - 1;
    std::size_t index = tag & mask;
    while (slots_[index].tag != 0 && (slots_[index].tag != tag || slots_[index].key != key)) index = (index + 1) & mask;
    return index;
  }

  void grow() {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    for (const Slot& slot : old) {
      if (slot.tag != 0) slots_[locate(slot.key, slot.tag)] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  std::size_t count_ = 0;
};

}  // namespace keel::tokenizer
