#include "hub/hub_repository.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "hub/hub.h"

namespace keel {

bool is_hub_id(std::string_view name) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./";
  for (const std::string_view extension : {".json", ".model", ".safetensors", ".yaml", ".git"}) {
    if (name.ends_with(extension)) return false;
  }
  for (const std::string_view pair : {"--", "..", "-/", "./", "/-"}) {
    if (name.find(pair) != std::string_view::npos) return false;
  }
  return is_plain_path(name) && name.find_first_not_of(allowed) == std::string_view::npos &&
         std::ranges::count(name, '/') <= 1 && !name.starts_with('-') && !name.ends_with('-') && !name.ends_with('.');
}

HubRepository::HubRepository(RepositoryId id, std::string revision, const HubSettings& settings, Http* http,
                             Reporter& reporter)
    : id_(std::move(id)),
      revision_(std::move(revision)),
      settings_(settings),
      reporter_(reporter),
      cache_(settings.cache_folder, id_),
      commit_(cache_.commit_of(revision_).value_or("")) {
  if (settings.offline) {
    why_offline_ = id_.is_dataset ? "HF_HUB_OFFLINE or HF_DATASETS_OFFLINE is set" : "HF_HUB_OFFLINE is set";
    remedy_ = "Unset it";
  } else if (http == nullptr) {
    why_offline_ = "this keel was built without libcurl";
    remedy_ = fmt::format("Run `hf download {}{}`", id_.name, id_.is_dataset ? " --repo-type dataset" : "");
  } else {
    client_.emplace(*http, settings, id_, reporter);
  }
}

bool HubRepository::connect(const std::vector<std::string>& witnesses, bool retry) {
  if (!client_) return true;
  is_online_ = true;
  if (commit_ == revision_) return true;
  try {
    if (witnesses.empty()) commit_ = client_->commit_of(revision_, retry);
    for (const std::string& witness : witnesses) {
      const RemoteFile file = client_->look_up(witness, revision_, retry);
      if (!file.exists) continue;
      commit_ = file.commit;
      return true;
    }
    return witnesses.empty();
  } catch (const NetworkError& error) {
    gave_up_early_ = !retry && error.may_pass();
    turn_to_cache(error);
  } catch (const HubRefusal& error) {
    refusal_ = error;
    turn_to_cache(error);
  }
  return true;
}

void HubRepository::turn_to_cache(const Error& error) {
  is_online_ = false;
  why_offline_ = refusal_ ? "the hub refuses access without a token that can read it"
                          : fmt::format("the hub cannot be reached ({})", error.what());
  remedy_ = "Check the name, the network, HF_ENDPOINT and the proxy variables";
}

Error HubRepository::not_in_cache(const std::string& file) const {
  if (refusal_) return *refusal_;
  return bad_input("{}: no such folder, its {} is not in the cache {}, and {}. {}, or give a local folder.", id_.name,
                   printable(file), settings_.cache_folder.string(), why_offline_, remedy_);
}

bool HubRepository::ask_hub(const std::string& file, const std::function<void()>& requests) {
  if (!is_online_) return false;
  // Now, in case the run is ended while it waits.
  if (client_->has_answered()) cache_.set_pending(commit_, file, true);
  try {
    requests();
    cache_.set_pending(commit_, file, false);
    return true;
  } catch (const NetworkError& error) {
    // A commit needs no look-up, so this may have been the first request.
    if (client_->has_answered()) {
      cache_.set_pending(commit_, file, true);
      throw failure("cannot download {} of {}: {}. Run the same command again to resume.", printable(file), id_.name,
                    error.what());
    }
    turn_to_cache(error);
  } catch (const HubRefusal& error) {
    if (client_->has_served()) {
      cache_.set_pending(commit_, file, true);
      throw;
    }
    refusal_ = error;
    turn_to_cache(error);
  }
  return false;
}

bool HubRepository::provide(const std::string& file) {
  if (!is_cached()) return false;
  if (cache_.has(commit_, file)) return true;
  if (cache_.known_absent(commit_, file)) return false;
  if (!ask_hub(file, [&] { fetch(file); }) && cache_.is_pending(commit_, file)) throw not_in_cache(file);
  return cache_.has(commit_, file);
}

fs::path HubRepository::require(const std::string& file) {
  if (!cache_.has(commit_, file) && std::exchange(gave_up_early_, false)) is_online_ = true;
  if (provide(file)) return snapshot() / file;
  if (!is_online_) throw not_in_cache(file);
  throw failure("the hub lists {} in {}, but does not have it. Try again later.", printable(file), id_.name);
}

void HubRepository::fetch(const std::string& name) {
  // Some mirrors know branches only; the commit is asked for when the branch has moved on.
  RemoteFile file = client_->look_up(name, revision_, true);
  if (!file.commit.empty() && file.commit != commit_) file = client_->look_up(name, commit_, true);
  if (!file.exists) {
    if (file.commit == commit_) cache_.mark_absent(commit_, name);
    return;
  }
  const File lock = cache_.lock_blob(file.etag);
  if (cache_.has(commit_, name)) return;
  cache_.set_pending(commit_, name, true);
  const fs::path blob = cache_.blob(file.etag);
  std::error_code absent;
  const auto held = static_cast<std::int64_t>(fs::file_size(blob, absent));
  if (absent || held != file.size.value_or(held)) client_->download(file, blob);
  cache_.link(commit_, name, file.etag);
}

void HubRepository::provide_folder(const std::string& folder, std::string_view extension) {
  if (!is_cached() || cache_.known_absent(commit_, folder)) return;
  const bool is_pending = cache_.is_pending(commit_, folder);
  if (std::error_code unknown; !is_pending && fs::is_directory(snapshot() / folder, unknown)) return;
  const auto fetch_all = [&] {
    std::vector<TreeEntry> entries = client_->list_folder(revision_, folder);
    std::erase_if(entries, [&](const TreeEntry& entry) { return !entry.path.ends_with(extension); });
    if (entries.empty() && client_->has_served()) cache_.mark_absent(commit_, folder);
    for (const TreeEntry& entry : entries) {
      cache_.set_pending(commit_, folder, true);
      provide(entry.path);
    }
  };
  if (!ask_hub(folder, fetch_all) && is_pending) throw not_in_cache(folder);
}

std::vector<std::string> HubRepository::list() {
  const std::string what = "list of files";
  if (!is_cached()) throw not_in_cache(what);
  std::optional<std::vector<std::string>> paths = cache_.tree(commit_);
  const auto fetch_list = [&] {
    const std::vector<TreeEntry> entries = client_->list_tree(commit_);
    cache_.set_tree(commit_, entries);
    paths.emplace();
    for (const TreeEntry& entry : entries) paths->push_back(entry.path);
  };
  if (!paths && !ask_hub(what, fetch_list)) {
    paths = cache_.held_files(commit_);
    if (paths->empty()) throw not_in_cache(what);
    reporter_.warn(fmt::format("the cache has no list of the files of {}, so the {} there are taken to be all",
                               id_.name, counted(std::ssize(*paths), "file")));
  }
  std::ranges::sort(*paths);
  return *std::move(paths);
}

void HubRepository::finish() {
  if (is_online_) {
    cache_.set_commit(revision_, commit_);
  } else if (client_) {
    reporter_.warn(fmt::format("{}; using the cached copy of {}", why_offline_, id_.name));
  }
}

}  // namespace keel
