#include "hub/hub_client.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <thread>
#include <utility>

#include "base/text.h"

namespace keel {
namespace {

constexpr int max_redirects = 10;
constexpr int max_retries = 4;

std::string url_encoded(std::string_view text, bool keep_slashes) {
  std::string encoded;
  for (const char c : text) {
    const bool is_alphanumeric = (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    const bool is_plain = is_alphanumeric || c == '-' || c == '_' || c == '.' || (c == '/' && keep_slashes);
    encoded += is_plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return encoded;
}

std::optional<std::int64_t> byte_count(std::string_view text) {
  std::int64_t count = -1;
  std::from_chars(text.data(), text.data() + text.size(), count);
  return count < 0 ? std::nullopt : std::optional(count);
}

std::string bare_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

void discard_contents(File& file) {
  if (::ftruncate(file.descriptor(), 0) != 0) throw failure("cannot empty {}. Delete it.", file.path().string());
}

}  // namespace

std::string HubClient::url_of(const RemoteFile& file) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, model_, url_encoded(file.revision, false),
                     url_encoded(file.name, true));
}

HttpResponse HubClient::follow(HttpRequest request, const std::function<bool(const HttpResponse&)>& go_on) {
  const std::string hub = http_.origin(settings_.endpoint);
  std::string origin = hub;
  for (int redirects = 0; redirects <= max_redirects; ++redirects) {
    request.bearer_token = origin == hub ? settings_.token : "";
    HttpResponse response = http_.send(request);
    if (!go_on(response) || response.redirect.empty()) return response;
    request.url = response.redirect;
    origin = http_.origin(request.url);
    if (hub.starts_with("https:") && !origin.starts_with("https:")) {
      throw NetworkError("it redirects to an address without encryption", false);
    }
  }
  throw NetworkError("it redirects without end", false);
}

void HubClient::with_retries(const std::function<void()>& attempt,
                             const std::function<std::int64_t()>& progress) const {
  std::int64_t best = progress();
  for (int retries = 0;; ++retries) {
    try {
      attempt();
      return;
    } catch (const NetworkError& error) {
      if (progress() > best) retries = 0;
      best = std::max(best, progress());
      if (!error.may_pass() || retries == max_retries) throw;
    }
    std::this_thread::sleep_for(settings_.first_retry_delay * (1 << retries));
  }
}

void HubClient::check_status(const HttpResponse& response, const RemoteFile& file) const {
  const long status = response.status;
  if (status < 400) return;
  const std::string code = response.header("x-error-code");
  const std::string_view token_remedy =
      settings_.token.empty() ? "set HF_TOKEN to a token that can read it" : "check that your HF_TOKEN can read it";
  if (code == "RevisionNotFound") {
    throw bad_input("{} has no revision `{}` on the hub. Set model.revision to one of its branches, tags or commits.",
                    model_, printable(file.revision));
  }
  if (code == "GatedRepo") {
    throw bad_input("{} is gated (HTTP {}). Accept its terms on its hub page, and {}.", model_, status, token_remedy);
  }
  if (status == 401 || status == 403 || status == 404) {
    throw bad_input(
        "{}: no such folder, and the hub does not give out its {} (HTTP {}). Check the name; if the model is private "
        "or gated, {}.",
        model_, printable(file.name), status, token_remedy);
  }
  throw NetworkError(fmt::format("HTTP {}", status), status >= 500 || status == 408 || status == 416 || status == 429);
}

RemoteFile HubClient::ask(const std::string& name, const std::string& revision) {
  RemoteFile file{.name = name, .revision = revision};
  // The hub describes a large file in its redirect; the storage behind that has etags of its own.
  const auto needs_more = [&](const HttpResponse& response) {
    if (file.commit.empty()) file.commit = response.header("x-repo-commit");
    if (file.etag.empty()) file.etag = bare_etag(response.header("x-linked-etag"));
    if (!file.size) file.size = byte_count(response.header("x-linked-size"));
    return file.commit.empty() || file.etag.empty() || !file.size;
  };
  const HttpResponse response =
      follow({.url = url_of(file), .patience_seconds = settings_.lookup_patience_seconds}, needs_more);
  const std::string code = response.header("x-error-code");
  if (response.status == 404 && (code.empty() || code == "EntryNotFound")) return file;
  check_status(response, file);
  file.exists = true;
  if (file.etag.empty()) file.etag = bare_etag(response.header("etag"));
  if (!file.size) file.size = byte_count(response.header("content-length"));
  if (file.commit.empty() || file.etag.empty()) {
    throw NetworkError("the answer names no commit or etag, so it is not from a hub", false);
  }
  return file;
}

RemoteFile HubClient::look_up(const std::string& name, const std::string& revision, bool retry) {
  if (!retry) return ask(name, revision);
  RemoteFile file;
  with_retries([&] { file = ask(name, revision); }, [] { return 0; });
  return file;
}

void HubClient::continue_download(RemoteFile& file, File& partial, Reporter& reporter) {
  if (!file.size || partial.size() > *file.size) discard_contents(partial);
  std::int64_t held = partial.size();
  if (held == file.size) return;

  const std::string task = "downloading " + printable(file.name);
  const auto check_commit = [&](const HttpResponse& response) {
    const std::string commit = response.header("x-repo-commit");
    if (commit.empty() || commit == file.commit) return true;
    file.revision = file.commit;
    throw NetworkError("the model changed during the download", true);
  };
  bool started = false;
  const auto receive = [&](const HttpResponse& response, std::string_view bytes) {
    if (!std::exchange(started, true)) {
      check_commit(response);
      const bool continues = response.header("content-range").starts_with(fmt::format("bytes {}-", held));
      if (response.status != 206 || !continues) {
        discard_contents(partial);
        held = 0;
      }
      if (response.status == 206 && !continues) throw NetworkError("it sent the wrong part of the file", true);
    }
    held += std::ssize(bytes);
    if (file.size && held > *file.size) {
      discard_contents(partial);
      throw NetworkError(fmt::format("it sent more than the {} bytes of {}", *file.size, printable(file.name)), false);
    }
    partial.write(bytes);
    if (file.size && held < *file.size) reporter.progress(task, held, *file.size);
  };
  const HttpResponse response = follow({.url = url_of(file),
                                        .first_byte = held,
                                        .patience_seconds = settings_.download_patience_seconds,
                                        .receive = receive},
                                       check_commit);
  if (response.status == 416) discard_contents(partial);
  check_status(response, file);
  if (response.status / 100 != 2) throw NetworkError(fmt::format("HTTP {}", response.status), false);
  if (file.size && partial.size() != *file.size) {
    throw NetworkError(
        fmt::format("it sent {} of the {} bytes of {}", partial.size(), *file.size, printable(file.name)), true);
  }
  reporter.progress(task, held, held);
}

void HubClient::download(RemoteFile file, const fs::path& blob, Reporter& reporter) {
  make_folder(blob.parent_path());
  File partial = File::extend(blob.string() + ".incomplete");
  with_retries([&] { continue_download(file, partial, reporter); }, [&] { return partial.size(); });
  partial.sync();
  commit_rename(partial.path(), blob);
}

}  // namespace keel
