#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "base/files.h"
#include "base/reporter.h"
#include "hub/http.h"
#include "hub/hub_settings.h"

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

/// Speaks the hub's `resolve` protocol for one model. A refusal is bad input; no answer is a NetworkError.
class HubClient {
 public:
  HubClient(Http& http, const HubSettings& settings, std::string model)
      : http_(http), settings_(settings), model_(std::move(model)) {}

  /// Without `retry`, it gives up at the first fault.
  RemoteFile look_up(const std::string& name, const std::string& revision, bool retry);
  /// Continues whatever an earlier attempt left in `blob`.incomplete, and renames that once it is whole.
  void download(RemoteFile file, const fs::path& blob, Reporter& reporter);

 private:
  RemoteFile ask(const std::string& name, const std::string& revision);
  void continue_download(RemoteFile& file, File& partial, Reporter& reporter);
  /// Follows redirects for as long as `go_on` agrees. The token goes to the hub's own origin only.
  HttpResponse follow(HttpRequest request, const std::function<bool(const HttpResponse&)>& go_on);
  /// Tries again after faults that may pass. `progress` is any count that grows while attempts achieve something.
  void with_retries(const std::function<void()>& attempt, const std::function<std::int64_t()>& progress) const;
  void check_status(const HttpResponse& response, const RemoteFile& file) const;
  std::string url_of(const RemoteFile& file) const;

  Http& http_;
  const HubSettings& settings_;
  std::string model_;
};

}  // namespace keel
