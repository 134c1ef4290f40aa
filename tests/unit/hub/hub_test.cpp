#include <functional>
#include <map>

#include "base/hash.h"
#include "base/parallel.h"
#include "hub/hub_model.h"
#include "support/fixtures.h"

namespace keel::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

/// A hub in memory that has one model.
struct FakeHub final : Http {
  HttpResponse send(const HttpRequest& request) override {
    ++requests;
    const std::string name = request.url.substr(request.url.find('/', request.url.find("/resolve/") + 9) + 1);
    const auto file = files.find(name);
    HttpResponse response{.status = 404, .headers = {{"x-repo-commit", commit}}};
    std::string body;
    if (file != files.end()) {
      response.status = request.first_byte > 0 ? 206 : 200;
      response.headers["etag"] = fmt::format("W/\"{}\"", hash64(file->second));
      response.headers["content-length"] = std::to_string(file->second.size());
      response.headers["content-range"] = fmt::format("bytes {}-", request.first_byte);
      body = file->second.substr(request.first_byte);
    }
    if (tamper) tamper(request, response, body);
    if (request.receive && response.status / 100 == 2) {
      downloads.push_back(name);
      request.receive(response, body);
    }
    return response;
  }

  std::string origin(const std::string& url) const override { return url.substr(0, url.find('/', 8)); }

  std::string commit = std::string(40, 'a');
  std::map<std::string, std::string> files{
      {"config.json", "{}"}, {"tokenizer.json", "tokens"}, {"model.safetensors", "weights"}, {"README.md", "text"}};
  std::function<void(const HttpRequest&, HttpResponse&, std::string&)> tamper;
  int requests = 0;
  std::vector<std::string> downloads;
};

class Hub : public ::testing::Test {
 protected:
  fs::path locate(ModelParts parts = {.weights = true}, const std::string& revision = "main") {
    return locate_hub_model("owner/tiny", revision, parts, settings, &hub, reporter);
  }

  std::string refusal(ExitStatus status = ExitStatus::bad_input) {
    return error_of([&] { locate(); }, status);
  }

  void answer_with(long status, const std::map<std::string, std::string>& headers) {
    hub.tamper = [=](const HttpRequest&, HttpResponse& response, std::string&) { response = {status, headers}; };
  }

  /// Applies `edit` to the downloads of the weights only.
  void edit_weights(const std::function<void(HttpResponse&, std::string&)>& edit) {
    hub.tamper = [=](const HttpRequest& request, HttpResponse& response, std::string& body) {
      if (request.receive && request.url.ends_with(".safetensors")) edit(response, body);
    };
  }

  ScratchFolder folder;
  FakeHub hub;
  RecordingReporter reporter;
  HubSettings settings{
      .cache_folder = folder.path() / "hub", .endpoint = "https://hub.invalid", .first_retry_delay = {}};
};

TEST_F(Hub, ALocalPathIsReturnedAsItIs) { EXPECT_EQ(locate_model(folder.path(), "main", {}, reporter), folder.path()); }

TEST_F(Hub, AMistypedPathMakesNoRequest) {
  for (const char* name :
       {"./tiny", "../tiny", "/no/such", "~/tiny", "a/b/c", "tiny/", "my model", "tokenizer.json", ""}) {
    EXPECT_THAT(error_of([&] { locate_hub_model(name, "main", {}, settings, &hub, reporter); }),
                HasSubstr("no such folder"));
  }
  EXPECT_EQ(hub.requests, 0);
}

TEST_F(Hub, FetchesOnlyWhatIsNeededAndOnlyOnce) {
  const fs::path snapshot = locate({.tokenizer = true});
  EXPECT_EQ(snapshot, settings.cache_folder / "models--owner--tiny/snapshots" / hub.commit);
  EXPECT_THAT(hub.downloads, ElementsAre("config.json", "tokenizer.json"));
  EXPECT_EQ(fs::read_symlink(snapshot / "config.json"), fmt::format("../../blobs/{}", hash64("{}")));
  hub.requests = 0;
  locate({.tokenizer = true}, hub.commit);
  EXPECT_EQ(hub.requests, 0);
  locate({.tokenizer = true});
  EXPECT_EQ(hub.requests, 1);
}

TEST_F(Hub, ANewCommitReusesUnchangedFiles) {
  locate();
  hub.commit = std::string(40, 'b');
  hub.files["config.json"] = "{ }";
  hub.downloads.clear();
  EXPECT_EQ(read_file(locate() / "model.safetensors"), "weights");
  EXPECT_THAT(hub.downloads, ElementsAre("config.json"));
  settings.offline = true;
  EXPECT_EQ(locate().filename(), hub.commit);
}

TEST_F(Hub, ATokenizerNeedsNoModel) {
  hub.files.erase("config.json");
  EXPECT_TRUE(fs::exists(locate({.tokenizer = true}) / "tokenizer.json"));
  EXPECT_THAT(refusal(), HasSubstr("config.json"));
}

TEST_F(Hub, FetchesTheShardsThatTheIndexNames) {
  hub.files.erase("model.safetensors");
  EXPECT_THAT(refusal(), HasSubstr("reads safetensors and pytorch_model.bin"));
  hub.commit = std::string(40, 'b');
  hub.files["model.safetensors.index.json"] = R"({"weight_map": {"x": "1.safetensors", "y": "d/2.safetensors"}})";
  hub.files["1.safetensors"] = "one";
  hub.files["d/2.safetensors"] = "two";
  EXPECT_EQ(read_file(locate() / "d/2.safetensors"), "two");
}

TEST_F(Hub, FetchesPicklesOnlyWhenThereAreNoSafetensors) {
  hub.files["pytorch_model.bin"] = "pickle";
  EXPECT_FALSE(fs::exists(locate() / "pytorch_model.bin"));
  hub.commit = std::string(40, 'b');
  hub.files.erase("model.safetensors");
  EXPECT_EQ(read_file(locate() / "pytorch_model.bin"), "pickle");
  hub.commit = std::string(40, 'c');
  hub.files.erase("pytorch_model.bin");
  hub.files["pytorch_model.bin.index.json"] = R"({"weight_map": {"x": "1.bin"}})";
  hub.files["1.bin"] = "one";
  EXPECT_EQ(read_file(locate() / "1.bin"), "one");
}

TEST_F(Hub, NamesFromTheServerStayInTheCache) {
  for (const char* header : {"etag", "x-repo-commit"}) {
    hub.tamper = [=](const HttpRequest&, HttpResponse& response, std::string&) {
      response.headers[header] = "../../../x";
    };
    EXPECT_THAT(refusal(), HasSubstr("`../../../x` is not a valid"));
  }
  hub.tamper = nullptr;
  EXPECT_THAT(error_of([&] { locate({}, "../../../x"); }), HasSubstr("not a valid revision"));
  hub.files.erase("model.safetensors");
  hub.files["model.safetensors.index.json"] = R"({"weight_map": {"x": "../../../../x.safetensors"}})";
  EXPECT_THAT(refusal(), HasSubstr("no safetensors file of that model"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST_F(Hub, RefusalsGiveTheRemedyButNeverTheToken) {
  answer_with(401, {{"x-error-code", "RepoNotFound"}});
  EXPECT_THAT(refusal(), HasSubstr("set HF_TOKEN"));
  settings.token = "secret";
  answer_with(403, {{"x-error-code", "GatedRepo"}});
  EXPECT_THAT(refusal(), AllOf(HasSubstr("Accept its terms"), Not(HasSubstr("secret"))));
  answer_with(404, {{"x-error-code", "RevisionNotFound"}});
  EXPECT_THAT(refusal(), HasSubstr("no revision `main`"));
  answer_with(200, {});
  EXPECT_THAT(refusal(), HasSubstr("not from a hub"));
}

TEST_F(Hub, NeverLeavesEncryption) {
  hub.tamper = [](const HttpRequest&, HttpResponse& response, std::string&) {
    response = {.status = 302, .redirect = "http://hub.invalid/owner/tiny/resolve/main/config.json"};
  };
  EXPECT_THAT(refusal(), HasSubstr("without encryption"));
}

TEST_F(Hub, RetriesForAsLongAsBytesArrive) {
  edit_weights([](HttpResponse&, std::string& body) { body.resize(1); });
  EXPECT_EQ(read_file(locate() / "model.safetensors"), "weights");
}

TEST_F(Hub, StartsOverWhenTheServerIgnoresTheRange) {
  int attempts = 0;
  edit_weights([&](HttpResponse& response, std::string& body) {
    response.status = 200;
    body = ++attempts == 1 ? "wei" : "weights";
  });
  EXPECT_EQ(read_file(locate() / "model.safetensors"), "weights");
}

TEST_F(Hub, AFileOfTheWrongSizeIsNeverUsed) {
  edit_weights([](HttpResponse&, std::string& body) { body += "more"; });
  EXPECT_THAT(refusal(ExitStatus::failed), HasSubstr("more than the 7 bytes"));
  edit_weights([](HttpResponse&, std::string& body) { body.clear(); });
  EXPECT_THAT(refusal(ExitStatus::failed), HasSubstr("0 of the 7 bytes"));
}

TEST_F(Hub, FallsBackToTheCache) {
  const fs::path snapshot = locate({});
  answer_with(503, {});
  EXPECT_EQ(locate({}), snapshot);
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("HTTP 503")));
  EXPECT_THAT(refusal(), HasSubstr("model.safetensors is not in the cache"));
  EXPECT_EQ(locate_hub_model("owner/tiny", "main", {}, settings, nullptr, reporter), snapshot);
  EXPECT_THAT(error_of([&] { locate_hub_model("owner/other", "main", {}, settings, nullptr, reporter); }),
              HasSubstr("built without libcurl"));
}

TEST_F(Hub, RanksShareOneDownload) {
  std::vector<FakeHub> hubs(4);
  parallel_for_each(4, 4, [&](std::int64_t rank, int) {
    Reporter silent;
    const fs::path snapshot = locate_hub_model("owner/tiny", "main", {.weights = true}, settings, &hubs[rank], silent);
    EXPECT_EQ(read_file(snapshot / "model.safetensors"), "weights");
  });
  std::size_t downloads = 0;
  for (const FakeHub& one : hubs) downloads += one.downloads.size();
  EXPECT_EQ(downloads, 2);
}

}  // namespace
}  // namespace keel::testing
