#include "data/jinja/loop.h"

#include <limits>

namespace keel::jinja {

const Value* Loop::item(std::int64_t index) {
  if (index < 0 || source_.is_undefined()) return nullptr;
  const Values& items = source_.items();
  if (!condition_) return index < std::ssize(items) ? &items[index] : nullptr;
  while (std::ssize(passed_) <= index && tested_ < items.size()) {
    const Value& candidate = items[tested_++];
    if (condition_(candidate)) passed_.push_back(&candidate);
  }
  return index < std::ssize(passed_) ? passed_[index] : nullptr;
}

const Value* Loop::advance() {
  const Value* next = item(index_ + 1);
  if (next) ++index_;
  return next;
}

void Loop::finish() {
  source_ = noted_ = {};
  recurse = nullptr;
}

std::int64_t Loop::length() {
  if (source_.is_undefined()) return index_ + 1;
  if (!condition_) return std::ssize(source_.items());
  item(std::numeric_limits<std::int64_t>::max());
  return std::ssize(passed_);
}

std::optional<Value> Loop::attribute(std::string_view name) {
  if (name == "index0") return integer(index_);
  if (name == "first") return boolean(index_ == 0);
  if (name == "last") return boolean(!item(index_ + 1));
  if (name == "index") return integer(index_ + 1);
  if (name == "length") return integer(length());
  if (name == "revindex") return integer(length() - index_);
  if (name == "revindex0") return integer(length() - index_ - 1);
  if (name == "depth") return integer(level_ + 1);
  if (name == "depth0") return integer(level_);
  const Value* neighbour = name == "previtem" ? item(index_ - 1) : name == "nextitem" ? item(index_ + 1) : nullptr;
  return neighbour ? std::optional(*neighbour) : std::nullopt;
}

bool Loop::note_change(const Value& value) { return source_.is_undefined() || std::exchange(noted_, value) != value; }

}  // namespace keel::jinja
