#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace keel {

/// Whether an entry of a Registry may have that name.
bool is_entry_name(const std::string& name);

/// What a run file can ask for by name. Each layer declares its own types of entry, with a `kind` such as
/// "model family", and keel's own entries are added as a plug-in's are.
class Registry {
 public:
  Registry() = default;
  Registry(const Registry&) = delete;
  Registry& operator=(const Registry&) = delete;

  /// Refuses a name that is taken.
  template <typename Entry>
  void add(const std::string& name, Entry entry) {
    insert(Entry::kind, name, std::make_shared<const Entry>(std::move(entry)));
  }

  /// Null if there is none.
  template <typename Entry>
  const Entry* find(const std::string& name) const {
    return static_cast<const Entry*>(look_up(Entry::kind, name).entry.get());
  }

  /// `setting` asked for it. If there is none, the error lists those that there are.
  template <typename Entry>
  const Entry& at(const std::string& name, const std::string& setting) const {
    if (find<Entry>(name) == nullptr) refuse(Entry::kind, name, setting);
    return *find<Entry>(name);
  }

  template <typename Entry>
  std::vector<std::string> names() const {
    return names_of(Entry::kind);
  }

  /// Such as "the loss `focal` of libfocal.so", or "" for one of keel's own.
  template <typename Entry>
  std::string describe_foreign(const std::string& name) const {
    return describe_foreign(Entry::kind, name);
  }

  /// The entries that follow are from there.
  void set_origin(std::string origin) { origin_ = std::move(origin); }

 private:
  struct Registered {
    std::shared_ptr<const void> entry;
    std::string origin;
  };

  void insert(const std::string& kind, const std::string& name, const std::shared_ptr<const void>& entry);
  Registered look_up(const std::string& kind, const std::string& name) const;
  std::vector<std::string> names_of(const std::string& kind) const;
  std::string describe_foreign(const std::string& kind, const std::string& name) const;
  [[noreturn]] void refuse(const std::string& kind, const std::string& name, const std::string& setting) const;

  std::map<std::pair<std::string, std::string>, Registered> entries_;  // by kind and name
  std::string origin_;
};

class HfConfig;

/// The run file's `plugin_options`. Read them all while registering: one that nothing reads is an error.
using Options = HfConfig;

/// Adds entries to a registry.
using Registration = std::function<void(Registry&, const Options&)>;

/// Throws the exception being handled as an Error that blames `culprit`, unless that is empty.
[[noreturn]] void blame(const std::string& culprit);

/// Calls code that may be a plug-in's, so that whatever it throws names it.
template <typename Work>
decltype(auto) call_foreign(const std::string& culprit, const Work& work) {
  try {
    return work();
  } catch (...) {
    blame(culprit);
  }
}

}  // namespace keel
