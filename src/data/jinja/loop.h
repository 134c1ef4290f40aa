#pragma once

#include <functional>

#include "data/jinja/python/objects.h"

namespace keel::jinja {

/// A template's `loop`. Its condition is tested no earlier than Jinja tests it, as the body may change the outcome.
class Loop : public Object {
 public:
  using Condition = std::function<bool(const Value&)>;

  /// `condition` may be empty.
  Loop(Value source, Condition condition, int level)
      : source_(std::move(source)), condition_(std::move(condition)), level_(level) {}

  /// Moves to the next item. Null after the last.
  const Value* advance();
  /// Lets go of all that it refers to, as a namespace may keep it beyond its end.
  void finish();

  std::int64_t index() const { return index_; }
  std::int64_t length();
  std::optional<Value> attribute(std::string_view name);
  /// Whether the value differs from that of the last call.
  bool note_change(const Value& value);

  /// Renders the loop again, on other items. Empty unless it is recursive.
  std::function<Value(const Value&)> recurse;

 private:
  const Value* item(std::int64_t index);

  Value source_;
  Condition condition_;
  int level_;
  std::int64_t index_ = -1;
  std::size_t tested_ = 0;
  std::vector<const Value*> passed_;
  Value noted_;
};

}  // namespace keel::jinja
