#include "data/cache/cache_folder.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "run_fixture.h"

namespace keel::testing {
namespace {

using ::testing::Each;
using ::testing::SizeIs;

class CacheFolder : public RunDataTest {
 protected:
  CacheFolder() {
    folder.write("a.jsonl", R"({"prompt": "one", "text": "1"} {"prompt": "two", "text": "2"})");
    folder.write("b.jsonl", R"({"prompt": "six", "text": "6"} {"prompt": "ten", "text": "0"})");
    folder.write("c.jsonl", R"({"prompt": "sun", "text": "7"} {"prompt": "sea", "text": "8"})");
    write_corpus("m", 20);
  }

  /// All files under the folder, or those of one kind.
  std::vector<fs::path> cached(std::string_view extension = "", const std::string& under = "cache") const {
    std::vector<fs::path> files;
    for (const fs::directory_entry& file : fs::recursive_directory_iterator(path(under))) {
      if (file.is_regular_file() && (extension.empty() || file.path().extension() == extension)) files.push_back(file);
    }
    return files;
  }

  static int mode_of(const fs::path& file) { return static_cast<int>(fs::status(file).permissions()); }
  static auto has_mode(int mode) { return ::testing::ResultOf(mode_of, mode); }

  bool tokenises(const Settings& settings) {
    tokenizer.encoded_bytes = 0;
    open_run(settings);
    return tokenizer.encoded_bytes > 0;
  }

  /// In place, as `cp -p` does, from a file of the same size and time.
  static void copy_over(const fs::path& file) {
    std::string bytes = read_file(file);
    const auto time = fs::last_write_time(file);
    bytes.back() ^= 1;
    // The kernel's clock for files is coarse.
    std::this_thread::sleep_for(std::chrono::milliseconds(15));
    std::ofstream(file) << bytes;
    fs::last_write_time(file, time);
  }

  /// Runs `work` in another process, with these limits on open files.
  static void under_limit(rlim_t soft, rlim_t hard, const std::function<void()>& work) {
    const rlimit limit{soft, hard};
    EXPECT_EXIT((::setrlimit(RLIMIT_NOFILE, &limit), work(), ::_exit(HasFailure())), ::testing::ExitedWithCode(0), "");
  }
};

TEST_F(CacheFolder, AFileThatChangesInMidRunIsNamed) {
  for (const std::string kind : {".bin", ".idx", ".order", ".tokens", ".blend"}) {
    for (const bool cuts : {false, true}) {
      write_corpus("m", 20);
      fs::remove_all(path("cache"));
      const RunData data = open_run({"data.train=1 @m 1 @a.jsonl", "train.steps=4"});
      heads(*data.train);
      const fs::path file = cached(kind, "").at(0);
      cuts ? fs::resize_file(file, 0) : copy_over(file);
      EXPECT_THAT(error_of([&] { heads(*data.train); }),
                  HasSubstr(file.string() + (cuts ? " was cut" : " was changed")));
    }
  }
}

TEST_F(CacheFolder, ARunOutlivesTheNamesOfItsFiles) {
  const RunData data = open_run({"data.train=1 @m 1 @a.jsonl", "train.steps=4"});
  const Ids wanted = all_tokens(*data.train);
  fs::permissions(path("m.idx"), owner_only);
  fs::rename(folder.write("other.bin", "other"), path("m.bin"));
  fs::remove_all(path("cache"));
  EXPECT_EQ(all_tokens(*data.train), wanted);
}

TEST_F(CacheFolder, IsPrivate) {
  open_run({"data.train=1 @m 1 @a.jsonl"});
  EXPECT_THAT(path("cache"), has_mode(0700));
  EXPECT_THAT(cached(), AllOf(SizeIs(7), Each(has_mode(0600))));
}

TEST_F(CacheFolder, ClosesWhatWasLeftOpenAndRemovesWhatWasAbandoned) {
  const std::string key(32, 'a');
  make_folder(path("keel/tokens"));
  const fs::path old = folder.write("keel/tokens/" + key + ".tokens", "text");
  const fs::path foreign = folder.write("keel/tokens/" + key + ".jpg.1.partial", "");
  const int foreign_mode = mode_of(foreign);
  folder.write("keel/tokens/" + key + ".tokens.data.1-1.partial", "");
  folder.write("keel/tokens/" + key + ".lock", "");
  const fs::path alive = folder.write("keel/tokens/" + std::string(32, 'b') + ".order.1-1.partial", "");
  const BuildLock building(path("keel/tokens/" + std::string(32, 'b') + ".order"));
  RunFile run = run_of({"data.train=@a.jsonl"});
  run.config.data.cache_dir.reset();
  const std::string earlier = environment_variable("XDG_CACHE_HOME").value_or("");
  ::setenv("XDG_CACHE_HOME", path("").c_str(), 1);
  open_run_data(run, DataUse::train, options, reporter);
  ::setenv("XDG_CACHE_HOME", earlier.c_str(), 1);
  EXPECT_THAT(path("keel/tokens"), has_mode(0700));
  EXPECT_THAT(old, has_mode(0600));
  EXPECT_THAT(foreign, has_mode(foreign_mode));
  EXPECT_THAT(cached(".partial", "keel"), ::testing::UnorderedElementsAre(foreign, alive));
  EXPECT_THAT(cached(".lock", "keel"), SizeIs(1));
}

TEST_F(CacheFolder, ATeamSharesOnlyWhatItCanReadAnyway) {
  fs::create_directory(path("cache"));
  fs::permissions(path("cache"), static_cast<fs::perms>(02770));
  fs::permissions(path("a.jsonl"), static_cast<fs::perms>(0640));
  fs::permissions(path("b.jsonl"), owner_only);
  open_run({"data.train=@a.jsonl"});
  EXPECT_THAT(cached(), AllOf(SizeIs(2), Each(has_mode(0660))));
  open_run({"data.train=@b.jsonl"});
  EXPECT_THAT(cached(), SizeIs(4));
  EXPECT_THAT(cached("", private_part("cache")), AllOf(SizeIs(2), Each(has_mode(0600))));
}

TEST_F(CacheFolder, ASignalWhileTokenisingLeavesNoPartialFile) {
  tokenizer.before_encoding = [](std::string_view /*text*/) { std::raise(SIGTERM); };
  EXPECT_EXIT(open_run({"data.train=@a.jsonl"}), ::testing::KilledBySignal(SIGTERM), "");
  EXPECT_THAT(cached(), ElementsAre(::testing::Property(&fs::path::extension, ".lock")));
}

TEST_F(CacheFolder, EvictsTheLeastRecentlyUsed) {
  const auto use = [&](const std::string& name, const std::string& limit = "1GB") {
    std::this_thread::sleep_for(std::chrono::milliseconds(15));
    return tokenises({"data.train=@" + name + ".jsonl", "data.cache_limit=" + limit});
  };
  use("a");
  use("b");
  std::uintmax_t two = 0;
  for (const fs::path& file : cached()) two += fs::file_size(file);
  EXPECT_FALSE(use("a"));
  EXPECT_TRUE(use("c", std::to_string(two)));
  EXPECT_THAT(cached(), SizeIs(4));
  EXPECT_FALSE(use("a"));
  EXPECT_TRUE(use("b"));
}

TEST_F(CacheFolder, ASmallRunSparesALargeEntryOfTheLastFewDays) {
  make_folder(path("cache"));
  const fs::path large = folder.write("cache/" + std::string(32, 'a') + ".tokens", std::string(1 << 20, 'x'));
  open_run({"data.train=@a.jsonl", "data.cache_limit=100000"});
  EXPECT_TRUE(fs::exists(large));
  const timespec long_ago{.tv_sec = 1};
  ::utimensat(AT_FDCWD, large.c_str(), std::array{long_ago, long_ago}.data(), 0);
  open_run({"data.train=@a.jsonl", "data.cache_limit=100000"});
  EXPECT_TRUE(fs::exists(large));
  open_run({"data.train=@b.jsonl", "data.cache_limit=100000"});
  EXPECT_FALSE(fs::exists(large));
  EXPECT_THAT(reporter.notes, ::testing::Contains(HasSubstr("Removed 1.0 MiB")));
}

TEST_F(CacheFolder, NeverEvictsWhatIsInUseOrIsNotItsOwn) {
  make_folder(path("cache"));
  const fs::path notes = folder.write("cache/notes.tokens", "mine");
  {
    const RunData live = open_run({"data.train=@a.jsonl", "data.cache_limit=1"});
    open_run({"data.train=@b.jsonl", "data.cache_limit=1"});
    EXPECT_FALSE(tokenises({"data.train=@b.jsonl"}));
    EXPECT_FALSE(tokenises({"data.train=@a.jsonl"}));
  }
  open_run({"data.train=@c.jsonl", "data.cache_limit=1"});
  EXPECT_THAT(cached(), AllOf(SizeIs(3), ::testing::Contains(notes)));
}

TEST_F(CacheFolder, MoreSourcesThanOpenFilesRun) {
  std::string list = "data.train=";
  for (int i = 0; i < 80; ++i) list += i % 2 == 0 ? "1 @a.jsonl " : "1 @m ";
  list += "1 @b.jsonl";
  const Settings settings{list, "train.steps=81"};
  const Ids wanted = all_tokens(*open_run(settings).train);
  under_limit(64, 1024, [&] {
    const RunData data = open_run(settings);
    fs::remove_all(path("cache"));
    EXPECT_EQ(all_tokens(*data.train), wanted);
  });
  under_limit(64, 64, [&] {
    const RunData data = open_run(settings);
    open_run({"data.train=@c.jsonl", "data.cache_limit=1"});
    EXPECT_EQ(all_tokens(*data.train), wanted);
    fs::remove_all(path("cache"));
    EXPECT_THAT(error_of([&] { all_tokens(*data.train); }), AllOf(HasSubstr(path("cache")), HasSubstr("than 64")));
  });
  under_limit(16, 16, [&] {
    const auto open_many = [&] {
      for (std::vector<File> files;;) files.push_back(File::open(path("a.jsonl")));
    };
    EXPECT_THAT(error_of(open_many, ExitStatus::failed), HasSubstr("the hard limit is 16"));
  });
}

}  // namespace
}  // namespace keel::testing
