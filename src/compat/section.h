#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "config/node.h"
#include "config/setting_key.h"

namespace keel {

class Draft;

/// What another tool's file says for one key.
struct Value {
  Node node;
  std::string name;   ///< With its sections, as "zero_optimization.stage".
  std::string place;  ///< "file:line", or "the command line".

  /// "file:line, name".
  std::string origin() const { return place + ", " + name; }
  /// "PLACE: `name` is VALUE, but <reason>".
  Error refuse(const std::string& reason) const;

  bool flag() const;
  std::int64_t integer(std::int64_t least = 0) const;
  double real() const;
  const std::string& text() const;
  /// In lower case.
  std::string word() const;
  /// A list's items, or the parts of a text between commas.
  std::vector<std::string> items() const;
  /// Whether it is false, 0, "none", "no" or empty.
  bool is_off() const;
};

/// Reads one map of another tool's file, and sees to it that no key is passed over in silence. A key that is null or
/// "auto" counts as absent. `names` are keys with spaces between them, and "prefix*" stands for all that start so.
class Section {
 public:
  /// With no `file` the keys come from the command line.
  Section(Node map, std::string file, Draft& draft, std::string prefix = "");

  Draft& draft() const { return draft_; }
  const std::string& file() const { return file_; }
  /// Whether any of them is there, even as "auto". It marks none as read.
  bool has(const std::string& names) const;
  /// As it is written, whether or not it has been read; empty if it is absent.
  std::string text_of(const std::string& name) const;
  bool is_auto(const std::string& name) const;
  /// Whether it is there, as null.
  bool is_null(const std::string& name) const;
  /// Lays `flags` over the file's own keys.
  void overlay(const Section& flags);
  /// Hands the keys that have not been read to a section of their own.
  Section unread();
  void remove_prefix(const std::string& prefix);

  /// The first of several spellings that is set. They must agree.
  std::optional<Value> take(const std::string& names);
  /// The value, if it is true.
  std::optional<Value> take_if_true(const std::string& names);
  /// A section within this one; empty if absent. The caller must finish() it.
  Section section(const std::string& name);
  /// Likewise, but the key may name a file that holds the section.
  Section section_or_file(const std::string& name);
  std::vector<Value> take_all();

  /// Honours a key whose value keel's `key` takes as it is. `fallback` is the tool's default, unless it is "auto".
  std::optional<Value> copy(const std::string& names, SettingKey key, const char* fallback = nullptr);
  /// For keys that in their tool change only speed, memory, rounding, logs or saving. One note names them all.
  void harmless(const std::string& names);
  /// Warns of keys that look as if they changed the training, but for this reason do not, in their tool either.
  void idle(const std::string& names, const std::string& reason);
  /// Refuses any that is switched on, as "keel has no `feature`. `remedy`".
  void refuse(const std::string& names, const std::string& feature, const std::string& remedy = without_it);
  /// Refuses any other value than `neutral`.
  void refuse_unless(const std::string& name, const std::string& neutral, const std::string& feature,
                     const std::string& remedy = without_it);
  /// Refuses a key that has not been read.
  void finish(const std::string& tool) const;

 private:
  static constexpr const char* without_it = "Remove the key to train without that.";

  /// Marks the members that match as read, and returns those that are set and were not read before.
  std::vector<Value> claim(const std::string& names);

  std::vector<Value> members_;
  std::string file_;
  Draft& draft_;
  std::string prefix_;
  std::set<std::string> read_;
  std::vector<std::string> known_;
};

/// Whether the key is one of `names`.
bool is_among(const std::string& key, const std::string& names);

}  // namespace keel
