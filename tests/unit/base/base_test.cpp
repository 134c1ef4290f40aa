#include <array>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/io/line_reader.h"
#include "base/json.h"
#include "base/numbers.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/text.h"
#include "base/trace.h"
#include "support/fixtures.h"

namespace keel::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Random, NeverChanges) {
  // The first output of SplitMix64 from a seed of 0.
  EXPECT_EQ(scramble64(0x9e3779b97f4a7c15ULL), 0xe220a8397b1dcdafULL);
  EXPECT_EQ(subkey(0, 0), 0xe220a8397b1dcdafULL);
  EXPECT_EQ(root_key(0, RandomUse::shuffle), 0x6e789e6aa1b965f4ULL);
}

TEST(Numbers, SharesCoverTheWholeInOrder) {
  for (int size = 0; size < 20; ++size) {
    for (int count = 1; count < 9; ++count) {
      std::int64_t next = 5;
      for (int index = 0; index < count; ++index) {
        const Range share = share_of({5, 5 + size}, index, count);
        EXPECT_EQ(share.begin, std::exchange(next, share.end));
      }
      EXPECT_EQ(next, 5 + size);
    }
  }
}

TEST(Hash, FieldsKeepTheirBoundariesAndStreamsDoNot) {
  EXPECT_NE(Hasher().add_field("ab").add_field("c").digest(), Hasher().add_field("a").add_field("bc").digest());
  EXPECT_EQ(Hasher().add_bytes("ab").add_bytes("c").digest(), Hasher().add_bytes("a").add_bytes("bc").digest());
}

TEST(Text, UsersTextCannotDriveTheTerminal) {
  EXPECT_EQ(printable("a\x1b[2J\n\xff"
                      "é"),
            "a\\x1b[2J\\n\\xffé");
}

TEST(Text, Formats) {
  EXPECT_EQ(with_commas(-1234567), "-1,234,567");
  EXPECT_EQ(counted(2, "batch"), "2 batches");
  EXPECT_EQ(format_bytes(1536), "1.5 KiB");
  EXPECT_EQ(format_duration(75), "1m15s");
  EXPECT_EQ(either({"a", "b", "c"}), "a, b or c");
  EXPECT_EQ(nearest("stpes", {"seed", "steps", "stop_after"}), "steps");
}

TEST(Text, CountsAreDigitsAlone) {
  EXPECT_EQ(parse_count("42"), 42);
  for (const char* text : {"", "-1", "1 ", "1.0", "99999999999"}) EXPECT_FALSE(parse_count(text)) << text;
}

TEST(Text, FilesAreReadWhateverTheirByteOrderMark) {
  const ScratchFolder folder;
  using namespace std::string_view_literals;
  for (const auto bytes : {"é"sv, "\xEF\xBB\xBFé"sv, "\xFF\xFE\xE9\0"sv, "\xFE\xFF\0\xE9"sv})
    EXPECT_EQ(read_text_file(folder.write("file", bytes)), "é");
}

TEST(Text, HalfAUtf16CharacterIsRefusedWithItsLine) {
  const ScratchFolder folder;
  using namespace std::string_view_literals;
  EXPECT_EQ(read_text_file(folder.write("file", "\xFF\xFE\x3D\xD8\0\xDE"sv)), "\U0001F600");
  for (const auto bytes : {"\xFF\xFE\n\0\x3D\xD8"sv, "\xFF\xFE\n\0\0\xDEx\0"sv, "\xFF\xFE\n\0x"sv})
    EXPECT_THAT(error_of([&] { read_text_file(folder.write("file", bytes)); }), HasSubstr("file:2:"));
}

TEST(Json, FaultsAreNamed) {
  EXPECT_THAT(error_of([] { parse_json_object("{\n\"a\": }", "x.json"); }), HasSubstr("line 2"));
  EXPECT_THAT(error_of([] { parse_json_object(std::string(100'000, '['), "x.json"); }), HasSubstr("nests deeper"));
}

TEST(Json, PythonsInfinityIsAHugeNumber) {
  EXPECT_EQ(parse_json_object(R"({"a\" Infinity": [Infinity, -Infinity]})", "x.json"),
            (Json{{"a\" Infinity", {1e308, -1e308}}}));
}

TEST(Files, ALockHasOneHolder) {
  const ScratchFolder folder;
  std::optional first = File::extend(folder.path() / "lock");
  File second = File::extend(folder.path() / "lock");
  EXPECT_TRUE(first->try_lock());
  EXPECT_FALSE(second.try_lock());
  first.reset();
  EXPECT_TRUE(second.try_lock());
}

TEST(LineReader, JoinsLinesThatArriveInParts) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  LineReader reader(ends[0]);
  ASSERT_EQ(::write(ends[1], "a\n\nb", 4), 4);
  EXPECT_THAT(reader.read(), ElementsAre("a", ""));
  ASSERT_EQ(::write(ends[1], "c\nd", 3), 3);
  EXPECT_THAT(reader.read(), ElementsAre("bc"));
  ::close(ends[1]);
  EXPECT_THAT(reader.read(), ElementsAre("d"));
  EXPECT_TRUE(reader.at_end());
  ::close(ends[0]);
}

TEST(Parallel, TheLowestFailureWins) {
  const auto work = [](std::int64_t index, int /*worker*/) {
    if (index % 7 == 3) throw bad_input("{}", index);
  };
  EXPECT_EQ(error_of([&] { parallel_for_each(100, 4, work); }), "3");
}

TEST(TraceFile, DropsTheFinestSpansFirstAndStaysWithinItsSize) {
  using Level = TraceFile::Level;
  const ScratchFolder folder;
  constexpr std::int64_t most_bytes = 100'000;
  {
    TraceFile trace;
    trace.begin(Level::update, "early", "before it is open");
    trace.open(folder.path() / "trace.json", 0, most_bytes);
    for (int update = 0; update < 1000; ++update) {
      trace.begin(Level::update, "update", "a \"name\"\n\xff");
      trace.begin(Level::phase, "phase", "");
      trace.begin(Level::action, "action", "");
      trace.begin(Level::detail, "kernel", "", "2 x 3");
    }
  }
  const std::string text = read_file(folder.path() / "trace.json");
  EXPECT_LE(std::ssize(text), most_bytes);
  std::map<std::string, int> counts;
  for (const Json& event : Json::parse(text)) ++counts[event.value("cat", event.at("ph").get<std::string>())];
  EXPECT_EQ(counts["early"], 0);
  EXPECT_EQ(counts["i"], 4);
  EXPECT_GT(counts["kernel"], 100);
  EXPECT_GT(counts["action"], counts["kernel"]);
  EXPECT_GT(counts["phase"], counts["action"]);
  EXPECT_GT(counts["update"], counts["phase"]);
}

}  // namespace
}  // namespace keel::testing
