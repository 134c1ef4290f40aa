#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "base/text.h"
#include "config/run_config.h"

// How each type of setting is read from text and written back.
namespace keel {

/// A value as the user spelt it: one scalar, or a list of them.
struct SettingValue {
  std::vector<std::string> items;
  bool is_list = false;
};

/// A view of one member of a RunConfig.
struct Field {
  std::string expects;                            ///< Completes "must be ...".
  std::function<bool(const SettingValue&)> read;  ///< False if the value is not what it expects.
  std::function<std::string()> show;              ///< As YAML.
  std::function<void()> unset;                    ///< Empty unless the setting is optional.
};

struct Bounds {
  double least = 0;
  double most = std::numeric_limits<double>::infinity();
  bool excludes_least = false;
  bool excludes_most = false;
};

constexpr Bounds positive{.excludes_least = true};
constexpr Bounds below_one{.most = 1, .excludes_most = true};

Field field(bool& value);
Field field(std::int64_t& value, std::int64_t least, std::int64_t most);
Field field(double& value, Bounds bounds);
Field field(std::array<double, 2>& values, Bounds bounds);
/// A path or a name. A leading "~/" is the home folder.
Field field(std::string& value);
Field field(ByteCount& value);
Field field(ShardScope& value);

Field choice_field(const std::vector<std::string>& names, const std::function<std::size_t()>& get,
                   const std::function<void(std::size_t)>& set);

/// `names` are in the order of the enumerators.
template <typename Enum>
Field choice(Enum& value, const std::vector<std::string>& names) {
  return choice_field(
      names, [&value] { return static_cast<std::size_t>(value); },
      [&value](std::size_t index) { value = static_cast<Enum>(index); });
}

template <typename T, typename... Limits>
Field field(std::optional<T>& value, Limits... limits) {
  T example{};
  return {
      .expects = field(example, limits...).expects,
      .read = [&value, limits...](const SettingValue& given) { return field(value.emplace(), limits...).read(given); },
      .show = [&value, limits...] { return value ? field(*value, limits...).show() : "null"; },
      .unset = [&value] { value.reset(); }};
}

}  // namespace keel
