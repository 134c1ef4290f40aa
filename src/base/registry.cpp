#include "base/registry.h"

#include "base/error.h"
#include "base/text.h"

namespace keel {

bool is_entry_name(const std::string& name) {
  return !name.empty() && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string::npos;
}

void Registry::insert(const std::string& kind, const std::string& name, const std::shared_ptr<const void>& entry) {
  if (!is_entry_name(name)) {
    throw bad_input("a {} cannot be named `{}`. Use lower-case letters, digits, `_` and `-`.", kind, printable(name));
  }
  const auto [found, is_new] = entries_.try_emplace({kind, name}, entry, origin_);
  if (is_new) return;
  throw bad_input("{} already has a {} named `{}`. Give it another name.",
                  found->second.origin.empty() ? "keel" : found->second.origin, kind, printable(name));
}

Registry::Registered Registry::look_up(const std::string& kind, const std::string& name) const {
  const auto found = entries_.find({kind, name});
  return found == entries_.end() ? Registered() : found->second;
}

std::vector<std::string> Registry::names_of(const std::string& kind) const {
  std::vector<std::string> names;
  for (const auto& [key, registered] : entries_) {
    if (key.first == kind) names.push_back(key.second);
  }
  return names;
}

std::string Registry::describe_foreign(const std::string& kind, const std::string& name) const {
  const std::string origin = look_up(kind, name).origin;
  return origin.empty() ? "" : fmt::format("the {} `{}` of {}", kind, printable(name), origin);
}

void Registry::refuse(const std::string& kind, const std::string& name, const std::string& setting) const {
  const std::vector<std::string> known = names_of(kind);
  throw bad_input("{} is `{}`, but there is no such {}. {} under `plugins` a library that has it.", setting,
                  printable(name), kind, known.empty() ? "Name" : fmt::format("Choose {}, or name", either(known)));
}

void blame(const std::string& culprit) {
  if (culprit.empty()) throw;
  try {
    throw;
  } catch (const Error& error) {
    throw Error(error.status(), fmt::format("in {}: {}", culprit, error.what()));
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    // LibTorch's errors go on with a stack trace.
    const std::string_view message = error.what();
    throw failure("{} failed: {}", culprit, message.substr(0, message.find("\nException raised from")));
  } catch (...) {
    throw failure("{} failed with an exception that has no message.", culprit);
  }
}

}  // namespace keel
