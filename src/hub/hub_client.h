#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/reporter.h"
#include "hub/http.h"
#include "hub/hub_settings.h"
#include "hub/partial_file.h"
#include "hub/repository_id.h"

namespace keel {

/// What the hub says of one file at one revision.
struct RemoteFile {
  std::string name;
  std::string revision;
  bool exists = false;
  std::string commit;  ///< A mirror may leave it out for a file that does not exist.
  std::string etag;
  std::optional<std::int64_t> size;
};

/// The repository is gated, private or absent.
class HubRefusal : public Error {
 public:
  explicit HubRefusal(const Error& error) : Error(error) {}
};

/// Speaks the hub's protocol for one repository. A refusal is bad input; no answer is a NetworkError.
class HubClient {
 public:
  HubClient(Http& http, const HubSettings& settings, RepositoryId id, Reporter& reporter)
      : http_(http), settings_(settings), id_(std::move(id)), reporter_(reporter) {}

  /// Without `retry`, these two give up at the first fault.
  RemoteFile look_up(const std::string& name, const std::string& revision, bool retry);
  std::string commit_of(const std::string& revision, bool retry);
  /// The files directly in a folder. None if there is no such folder, or a mirror does not list files.
  std::vector<TreeEntry> list_folder(const std::string& revision, const std::string& folder);
  std::vector<TreeEntry> list_tree(const std::string& commit);
  /// The blob appears only once it is whole, and has its hash.
  void download(RemoteFile file, const fs::path& blob);

  /// Whether any request has had an answer, and whether any has had one that is no error.
  bool has_answered() const { return has_answered_; }
  bool has_served() const { return has_served_; }

 private:
  RemoteFile ask(const std::string& name, const std::string& revision);
  HttpResponse get(const std::string& url, std::string& body);
  std::vector<TreeEntry> list(std::string url, const std::string& revision, bool is_optional);
  void continue_download(RemoteFile& file, PartialFile& partial);
  /// Follows redirects for as long as `go_on` agrees. The token goes to the hub's own origin only.
  HttpResponse follow(HttpRequest request, const std::function<bool(const HttpResponse&)>& go_on);
  /// Tries again after faults that may pass. `progress` is any count that grows while attempts achieve something.
  void with_retries(const std::function<void()>& attempt, const std::function<std::int64_t()>& progress = nullptr);
  void check_status(const HttpResponse& response, std::string_view wanted, const std::string& revision) const;
  std::string token_remedy() const;
  std::string url_of(const RemoteFile& file) const;
  std::string api_url(std::string_view topic, const std::string& revision) const;

  Http& http_;
  const HubSettings& settings_;
  RepositoryId id_;
  Reporter& reporter_;
  bool has_answered_ = false;
  bool has_served_ = false;
};

}  // namespace keel
