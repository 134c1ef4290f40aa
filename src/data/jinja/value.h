#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace keel::jinja {

class Value;
struct Object;
using Values = std::vector<Value>;
using Members = std::vector<std::pair<std::string, Value>>;

/// A Python value as a template sees it. Copies share what it holds. Asking for the wrong type is bad input.
class Value {
 public:
  enum class Type : std::uint8_t {
    undefined,
    none,
    boolean,
    integer,
    big_integer,  ///< Beyond 64 bits, kept as its digits.
    real,
    text,
    markup,  ///< Text marked safe, which escapes what is added to it.
    list,
    tuple,
    range,
    view,       ///< A dict's keys, values or items.
    generator,  ///< Always true, of no known length, and good for one pass.
    dict,
    name_space,
    loop,
    macro,
    function,
  };

  Value() = default;
  Value(Type type, std::int64_t bits, std::shared_ptr<Object> object = {})
      : type_(type), bits_(bits), object_(std::move(object)) {}

  Type type() const { return type_; }
  bool is_undefined() const { return type_ == Type::undefined; }
  bool is_none() const { return type_ == Type::none; }
  /// Booleans count, as in Python.
  bool is_integer() const { return type_ >= Type::boolean && type_ <= Type::big_integer; }
  bool is_number() const { return type_ >= Type::boolean && type_ <= Type::real; }
  bool is_text() const { return type_ == Type::text || type_ == Type::markup; }
  bool is_list() const { return type_ == Type::list || type_ == Type::tuple; }
  bool has_items() const { return type_ >= Type::list && type_ <= Type::generator; }
  bool is_dict() const { return type_ == Type::dict; }
  bool is_true() const;

  std::int64_t as_integer() const;
  double as_real() const;
  const std::string& as_text() const;
  const Values& items() const;
  const Members& members() const;
  /// Undefined if the key is absent, or this is no dict.
  Value find(std::string_view key) const;

  bool operator==(const Value& other) const;

  /// About the bytes that it would take if nothing in it were shared.
  std::int64_t weight() const;
  /// A copy that counts no references, so that threads do not contend for it. It must not outlive this one.
  Value borrowed() const { return {type_, bits_, {std::shared_ptr<Object>(), object_.get()}}; }
  Value with_type(Type type) const { return {type, bits_, object_}; }
  bool is_sole_owner() const { return object_.use_count() == 1; }
  bool is_same(const Value& other) const {
    return type_ == other.type_ && bits_ == other.bits_ && object_ == other.object_;
  }
  template <typename Kind>
  Kind* object() const {
    return static_cast<Kind*>(object_.get());
  }

 private:
  Type type_ = Type::undefined;
  std::int64_t bits_ = 0;
  std::shared_ptr<Object> object_;
};

Value none();
Value boolean(bool truth);
Value integer(std::int64_t number);
Value real(double number);
Value text(std::string characters);
Value list(Values items);
/// A repeated key keeps its first place and its last value.
Value dict(Members members);

}  // namespace keel::jinja
