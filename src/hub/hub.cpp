#include "hub/hub.h"

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <set>

#include "base/json.h"
#include "base/text.h"
#include "hub/hub_cache.h"
#include "hub/hub_client.h"
#include "hub/hub_model.h"

namespace keel {
namespace {

constexpr const char* config_file = "config.json";

/// Whether the name follows the hub's rules for "name" or "owner/name", and is not a file's.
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

Error no_such_folder(const std::string& name, std::string_view advice) {
  return bad_input("{}: no such folder. {}.", printable(name, 300), advice);
}

std::set<std::string> shards_in(const fs::path& index_file, const std::string& extension) {
  const Json index = read_json_object(index_file);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty()) {
    throw bad_input("{} has no weight_map. Choose another model or revision.", index_file.string());
  }
  std::set<std::string> shards;
  for (const Json& shard : *map) {
    const std::string name = shard.is_string() ? shard.get<std::string>() : shard.type_name();
    if (!is_plain_path(name) || !name.ends_with(extension)) {
      throw bad_input("{} names `{}`, which is no {} file of that model. Choose another model or revision.",
                      index_file.string(), printable(name), extension.substr(1));
    }
    shards.insert(name);
  }
  return shards;
}

/// Asks `provide` for each file that the parts need; it says whether the snapshot now has that file. Returns the
/// first essential file that it lacks.
std::optional<std::string> gather(const fs::path& snapshot, ModelParts parts,
                                  const std::function<bool(const std::string&)>& provide) {
  const bool has_config = provide(config_file);
  if (!has_config && (parts.weights || !parts.tokenizer)) return config_file;
  provide("generation_config.json");
  for (const char* file : {"preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json"}) {
    if (parts.processors) provide(file);
  }
  if (parts.tokenizer) {
    const bool has_vocabulary =
        provide("tokenizer.json") || provide("tokenizer.model") || (provide("vocab.json") && provide("merges.txt"));
    // Records of token ids need no tokenizer, and a tokenizer needs no model.
    if (!has_vocabulary && !has_config) return config_file;
    for (const char* file :
         {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"}) {
      provide(file);
    }
  }
  if (!parts.weights) return std::nullopt;
  for (const std::string weights : {"model.safetensors", "pytorch_model.bin"}) {
    if (provide(weights)) return std::nullopt;
    if (!provide(weights + ".index.json")) continue;
    for (const std::string& shard : shards_in(snapshot / (weights + ".index.json"), fs::path(weights).extension())) {
      if (!provide(shard)) return shard;
    }
    return std::nullopt;
  }
  return "model.safetensors";
}

/// One request for a model, served from the cache and the hub.
class ModelRequest {
 public:
  ModelRequest(const std::string& name, const std::string& revision, ModelParts parts, const HubSettings& settings,
               Reporter& reporter)
      : name_(name),
        revision_(revision),
        parts_(parts),
        settings_(settings),
        reporter_(reporter),
        cache_(settings.cache_folder, name),
        cached_commit_(cache_.commit_of(revision)) {}

  fs::path serve(Http* http) {
    if (settings_.offline) return from_cache("HF_HUB_OFFLINE is set", "Unset it");
    if (http == nullptr) {
      return from_cache("this keel was built without libcurl", fmt::format("Run `hf download {}`", name_));
    }
    // "runs/chat" is more likely a slip than a hub id, when there is a folder "runs".
    const fs::path owner = fs::path(name_).parent_path();
    if (std::error_code unknown; !cached_commit_ && fs::is_directory(owner, unknown)) {
      throw no_such_folder(name_, fmt::format("Check the path. To fetch the hub's model of that name, run keel where "
                                              "there is no folder called {}",
                                              owner.string()));
    }
    try {
      HubClient client(*http, settings_, name_);
      return from_hub(client);
    } catch (const NetworkError& error) {
      if (!commit_.empty() && missing_from_cache()) {
        throw failure("cannot download {}: {}. Run the same command again to resume.", name_, error.what());
      }
      const std::string reason = fmt::format("the hub cannot be reached ({})", error.what());
      fs::path snapshot = from_cache(reason, "Check the name, the network, HF_ENDPOINT and the proxy variables");
      reporter_.warn(fmt::format("{}; using the cached copy of {}", reason, name_));
      return snapshot;
    }
  }

 private:
  std::optional<std::string> missing_from_cache() const {
    if (!cached_commit_) return config_file;
    return gather(cache_.snapshot(*cached_commit_), parts_,
                  [&](const std::string& file) { return cache_.has(*cached_commit_, file); });
  }

  fs::path from_cache(std::string_view reason, std::string_view remedy) const {
    if (const auto missing = missing_from_cache()) {
      throw bad_input("{}: no such folder, its {} is not in the cache {}, and {}. {}, or give a local folder.", name_,
                      printable(*missing), settings_.cache_folder.string(), reason, remedy);
    }
    return cache_.snapshot(*cached_commit_);
  }

  fs::path from_hub(HubClient& client) {
    commit_ = cached_commit_ == revision_ ? revision_ : resolve_commit(client);
    fs::path snapshot = cache_.snapshot(commit_);
    const auto missing = gather(snapshot, parts_, [&](const std::string& file) { return fetch(client, file); });
    if (missing) throw not_on_hub(*missing);
    // Last, so that an update that breaks off leaves the earlier snapshot in use.
    cache_.set_commit(revision_, commit_);
    return snapshot;
  }

  std::string resolve_commit(HubClient& client) const {
    std::vector<std::string> witnesses{config_file};
    if (parts_.tokenizer && !parts_.weights)
      witnesses = {config_file, "tokenizer.json", "tokenizer.model", "vocab.json"};
    for (const std::string& witness : witnesses) {
      const RemoteFile file = client.look_up(witness, revision_, missing_from_cache().has_value());
      if (file.exists) return file.commit;
    }
    throw not_on_hub(config_file);
  }

  bool fetch(HubClient& client, const std::string& name) const {
    if (cache_.has(commit_, name)) return true;
    if (cache_.known_absent(commit_, name)) return false;
    // Some mirrors know branches only; the commit is asked for when the branch has moved on.
    RemoteFile file = client.look_up(name, revision_, true);
    if (!file.commit.empty() && file.commit != commit_) file = client.look_up(name, commit_, true);
    if (!file.exists) {
      if (file.commit == commit_) cache_.mark_absent(commit_, name);
      return false;
    }
    const File lock = cache_.lock_blob(file.etag);
    if (cache_.has(commit_, name)) return true;
    const fs::path blob = cache_.blob(file.etag);
    std::error_code absent;
    const auto held = static_cast<std::int64_t>(fs::file_size(blob, absent));
    if (absent || held != file.size.value_or(held)) client.download(file, blob, reporter_);
    cache_.link(commit_, name, file.etag);
    return true;
  }

  Error not_on_hub(const std::string& file) const {
    if (file == config_file) {
      return bad_input(
          "{}: no such folder, and the hub has no such model with a config.json at revision `{}` (HTTP 404). Check the "
          "name and model.revision; if the model is private, set HF_TOKEN.",
          name_, printable(revision_));
    }
    return bad_input(
        "{} has no {} on the hub (HTTP 404). keel reads safetensors and pytorch_model.bin: choose a model that has "
        "either, or save it with transformers and give that folder.",
        name_, printable(file));
  }

  const std::string& name_;
  const std::string& revision_;
  ModelParts parts_;
  const HubSettings& settings_;
  Reporter& reporter_;
  HubCache cache_;
  std::optional<std::string> cached_commit_;
  std::string commit_;  ///< What the revision stands for now, once the hub has said.
};

}  // namespace

fs::path locate_hub_model(const std::string& name, const std::string& revision, ModelParts parts,
                          const HubSettings& settings, Http* http, Reporter& reporter) {
  if (!is_hub_id(name)) throw no_such_folder(name, "Check the path, or give a hub id in the form owner/name");
  return ModelRequest(name, revision, parts, settings, reporter).serve(http);
}

fs::path locate_model(const std::string& name, const std::string& revision, ModelParts parts, Reporter& reporter) {
  if (std::error_code unknown; fs::exists(name, unknown)) return name;
  return locate_hub_model(name, revision, parts, hub_settings_from_environment(), make_http().get(), reporter);
}

}  // namespace keel
