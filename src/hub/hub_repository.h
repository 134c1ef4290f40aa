#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/reporter.h"
#include "hub/hub_cache.h"
#include "hub/hub_client.h"

namespace keel {

/// One revision of a model or a data set. It answers from the cache alone until `connect` has reached the hub.
class HubRepository {
 public:
  /// A null `http` leaves only the cache.
  HubRepository(RepositoryId id, std::string revision, const HubSettings& settings, Http* http, Reporter& reporter);

  bool is_cached() const { return !commit_.empty(); }
  /// Asks what the revision stands for now: through the first of `witnesses` that exists, or with none through the
  /// hub's API. False if none exists. Without `retry` it turns to the cache at the first fault.
  bool connect(const std::vector<std::string>& witnesses, bool retry);

  fs::path snapshot() const { return cache_.snapshot(commit_); }
  /// Whether the snapshot now has the file. A fault is thrown, and never passes for the file's absence.
  bool provide(const std::string& file);
  /// The same for a file that is known to exist.
  fs::path require(const std::string& file);
  /// Provides the files of one folder that have the extension.
  void provide_folder(const std::string& folder, std::string_view extension);
  /// Every file's path, sorted.
  std::vector<std::string> list();
  bool has_cached_list() const { return is_cached() && cache_.tree(commit_).has_value(); }

  bool is_online() const { return is_online_; }
  Error not_in_cache(const std::string& file) const;
  /// Call it last, so that an update that breaks off leaves the earlier snapshot in use.
  void finish();

 private:
  /// Runs requests about `file`. False if the hub is out of reach, and the cache must answer.
  bool ask_hub(const std::string& file, const std::function<void()>& requests);
  void fetch(const std::string& name);
  void turn_to_cache(const Error& error);

  RepositoryId id_;
  std::string revision_;
  const HubSettings& settings_;
  Reporter& reporter_;
  HubCache cache_;
  std::optional<HubClient> client_;
  std::string commit_;  ///< Empty while neither the hub nor the cache has said.
  bool is_online_ = false;
  bool gave_up_early_ = false;
  std::optional<Error> refusal_;
  std::string why_offline_;
  std::string remedy_;
};

}  // namespace keel
