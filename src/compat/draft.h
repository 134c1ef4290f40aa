#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "compat/section.h"
#include "config/run_file.h"

namespace keel {

/// The settings that several files amount to. Each has one source: two files that disagree are an error.
class Draft {
 public:
  /// A setting that the files call for but do not give, such as data in a file that is missing.
  struct Gap {
    std::string key;  ///< An override of it fills the gap.
    std::string message;
  };

  void set(const Assignment& assignment);
  void set(SettingKey key, const Node& node, const Value& source) { set({key, node, source.origin()}); }
  void set(SettingKey key, const std::string& text, const Value& source) { set(key, Node::scalar(text), source); }
  /// The default of the tool whose `file` this is. It yields to any value that is stated, and to earlier defaults.
  void set_default(SettingKey key, const Node& node, const std::string& file);
  void set_default(SettingKey key, const std::string& text, const std::string& file) {
    set_default(key, Node::scalar(text), file);
  }
  /// The same, but earlier defaults yield to it.
  void replace_default(SettingKey key, const std::string& text, const std::string& file);
  /// What has been set so far yields to what follows, as a tool's rules of precedence demand.
  void let_yield();
  /// Ends that: whatever is set must be agreed with again.
  void stop_yielding();
  void drop_if_yielding(SettingKey key);
  /// Null if it is unset, or only a default.
  const Assignment* stated(SettingKey key) const;

  /// The DeepSpeed config leaves out `name`, so DeepSpeed takes `text` for `key`.
  void note_omission(const std::string& name, SettingKey key, const std::string& text, const std::string& file);
  /// Likewise, as `origin` says, for the key that would turn `precision` on.
  void note_disabled(const std::string& precision, const std::string& origin) { disabled_[precision] = origin; }
  /// Runs `read`. Trainer fills only "auto", so what `read` sets for an omitted key must agree with DeepSpeed's
  /// default.
  void fill_only_auto(const std::function<void()>& read);

  void report_harmless(const Value& value);
  void report_idle(const Value& value, const std::string& reason);
  void remark(std::string sentence) { remarks_.push_back(std::move(sentence)); }
  void add_gap(SettingKey key, std::string message) { gaps_.push_back({key, std::move(message)}); }
  /// One that no override fills.
  void add_gap(std::string message) { gaps_.push_back({"", std::move(message)}); }
  /// For a setting that follows from others, which an override may yet change.
  void after_overrides(std::function<void(RunFile&)> step) { last_steps_.push_back(std::move(step)); }

  /// Applies the overrides last. A conflict that none of them settles is an error.
  RunFile finish(const std::vector<std::string>& overrides) const;
  const std::vector<Gap>& gaps() const { return gaps_; }

  bool takes_defaults = true;
  /// Whether a hub model's settings may be downloaded, as for a run.
  bool may_fetch = false;
  /// The name of a launch line's Python file, without its folder.
  std::string script;
  /// What shows that Trainer's keys are TRL's, if they are.
  std::optional<std::string> trl_clue;
  /// The DeepSpeed config in use, once one has been read.
  std::optional<std::string> deepspeed_file;
  /// It has a `scheduler`, which overrides the other tool's kind of schedule.
  bool deepspeed_schedules = false;
  /// A dataset_info.json that was named on the command line.
  std::optional<fs::path> dataset_info;
  /// An Accelerate file's distributed_type, in lower case.
  std::optional<std::string> framework;

 private:
  enum class Strength { tool_default, yielding, stated };
  struct Entry {
    Assignment assignment;
    Strength strength;
  };
  /// Removes the entry of `key` if it yields to `newer`, and notes a conflict if it contradicts it.
  void make_way(const std::string& key, const Assignment& newer);

  std::map<std::string, Entry> entries_;
  /// Names by file and reason.
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> idle_;
  std::vector<std::string> harmless_;
  std::vector<Assignment> omissions_;
  std::map<std::string, std::string> disabled_;
  std::vector<std::string> remarks_;
  std::vector<Gap> gaps_;
  std::vector<Gap> conflicts_;
  std::vector<std::function<void(RunFile&)>> last_steps_;
};

/// Whether two values are equal, however their numbers and truth values are spelt.
bool means_the_same(const Node& a, const Node& b);

/// Sets `key` to `ratio` times the peak learning rate, unless it is overridden.
void set_share_of_rate(Draft& draft, SettingKey key, double ratio, const std::string& origin);

}  // namespace keel
