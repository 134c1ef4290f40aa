#include <fmt/ranges.h>

#include <map>

#include "data/cache/token_cache.h"
#include "data/compose/split/regrouping.h"
#include "run_fixture.h"

namespace keel::testing {
namespace {

using ::testing::Contains;

class Copies : public RunDataTest {
 protected:
  /// Record n is the id n, 2 + n % 4 times.
  void write_records(const std::string& name, const Ids& numbers, std::string_view separator = "\n") {
    std::string text;
    for (const TokenId n : numbers)
      text += fmt::format(R"({{"input_ids": [{}]}}{})", fmt::join(Ids(2 + n % 4, n), ","), separator);
    folder.write(name, text);
  }

  static Ids twice(Ids ids) {
    const Ids once = ids;
    ids.insert(ids.end(), once.begin(), once.end());
    return ids;
  }

  /// How often each id is an input. It also checks that the samples are whole.
  static std::map<TokenId, int> census(const Dataset& dataset) {
    std::map<TokenId, int> counts;
    for (const TokenId id : all_tokens(dataset)) ++counts[id];
    for (std::int64_t i = 0; i < dataset.size(); ++i) {
      const Sample sample = dataset.sample(i);
      EXPECT_EQ(dataset.sample_size(i).tokens, std::ssize(sample.tokens));
      EXPECT_EQ(dataset.sample_size(i).targets,
                std::ssize(sample.targets) - std::ranges::count(sample.targets, no_target));
      for (std::size_t at = 0; at < sample.tokens.size(); ++at)
        EXPECT_TRUE(sample.targets[at] == no_target || sample.targets[at] == sample.tokens.at(at + 1));
      for (const std::size_t start : std::span(sample.document_starts).subspan(1))
        EXPECT_EQ(sample.targets.at(start - 1), no_target);
    }
    return counts;
  }
};

TEST_F(Copies, FollowTheFirstAsIfItWereAlone) {
  for (const std::string_view separator : {"\n", " "}) {
    write_records("twice.jsonl", twice(counting(0, 8)), separator);
    const RunData data = open_run({"data.train=@twice.jsonl", "data.split=50,25,25"});
    EXPECT_EQ(heads(*data.train), twice({0, 1, 2, 3}));
    EXPECT_EQ(heads(*data.eval), twice({4, 5}));
    EXPECT_EQ(heads(*data.test), twice({6, 7}));
    EXPECT_THAT(reporter.notes, Contains(HasSubstr("on one side")));
  }
}

TEST_F(Copies, ADrawTakesTheShareThatWasAskedFor) {
  write_records("once.jsonl", counting(0, 20));
  write_records("twice.jsonl", twice(counting(0, 20)));
  const RunData alone = open_run({"data.train=@once.jsonl", "data.eval_size=5"});
  for (const std::string size : {"data.eval_size=10", "data.eval_size=0.25"}) {
    for (const std::string sources : {"data.train=@twice.jsonl", R"(data.train=["@once.jsonl", "@once.jsonl"])"}) {
      const RunData data = open_run({sources, size});
      EXPECT_EQ(heads(*data.train), twice(heads(*alone.train)));
      EXPECT_THAT(heads(*data.eval), ::testing::UnorderedElementsAreArray(twice(heads(*alone.eval))));
      EXPECT_EQ(heads(*open_run({sources, size}, DataUse::evaluate).eval), heads(*data.eval));
    }
  }
  write_records("same.jsonl", {1, 1, 1});
  EXPECT_THAT(run_refusal({"data.train=@same.jsonl", "data.eval_size=1"}), HasSubstr("one record or its copies"));
}

TEST_F(Copies, BetweenSourcesKeepTheirSource) {
  write_records("a.jsonl", {0, 1, 2, 3});
  write_records("b.jsonl", {3, 4, 5, 6, 7, 0});
  const RunData data = open_run({R"(data.train=["@a.jsonl", "@b.jsonl"])", "data.split=3,1"});
  EXPECT_EQ(heads(*data.train), Ids({0, 1, 2, 4, 5, 6, 0}));
  EXPECT_EQ(heads(*data.eval), Ids({3, 3, 7}));
  EXPECT_EQ(data.eval->origin(1), path("b.jsonl:1"));
}

TEST_F(Copies, ASplitThatPartsNoneStaysAsItIs) {
  write_records("a.jsonl", {0, 0, 0, 1, 2, 3, 4, 4});
  const RunData data = open_run({"data.train=@a.jsonl", "data.split=1,1"});
  EXPECT_EQ(heads(*data.eval), Ids({2, 3, 4, 4}));
  EXPECT_EQ(data.train->fingerprint(), slice(open_path("a.jsonl"), {0, 4})->fingerprint());
}

TEST_F(Copies, PackedWholeAreTakenOutOfTheirSamples) {
  write_records("twice.jsonl", twice(counting(0, 41)));
  for (const std::string setting : {"data.split=3,1", "data.eval_size=0.3"}) {
    for (const std::string isolation : {"data.isolate_documents=true", "data.isolate_documents=false"}) {
      const RunData data =
          open_run({"data.train=@twice.jsonl", "data.pack_whole=true", "data.seq_length=13", setting, isolation});
      auto trained = census(*data.train);
      auto held = census(*data.eval);
      for (TokenId n = 0; n < 41; ++n) {
        EXPECT_EQ(std::min(trained[n], held[n]), 0);
        EXPECT_EQ(trained[n] + held[n], 2 * (2 + n % 4));
      }
    }
  }
}

TEST_F(Copies, OfAPackedRecordThatIsCutInTwoAreLeftOut) {
  // The first copies fill 28 tokens, in 4 samples, so the cut falls after 16: inside record 5.
  write_records("twice.jsonl", twice({0, 1, 2, 3, 5, 4, 6, 7}));
  const RunData data = open_run({"data.train=@twice.jsonl", "data.pack=true", "data.split=1,1"});
  using Counts = std::map<TokenId, int>;
  EXPECT_EQ(census(*data.train), (Counts{{0, 4}, {1, 6}, {2, 8}, {3, 10}, {5, 2}}));
  EXPECT_EQ(census(*data.eval), (Counts{{5, 1}, {4, 4}, {6, 8}, {7, 10}}));
  EXPECT_THAT(reporter.notes, Contains(HasSubstr("leaves out 3 tokens")));
  EXPECT_EQ(data.train->origin_of_token(2, 2), path("twice.jsonl:10"));
}

TEST_F(Copies, OfAPlainTextFileAreNeverEvaluatedOn) {
  std::string text;
  for (char letter = 'A'; letter < 'Q'; ++letter) text += std::string(7, letter) + "\n";
  make_folder(path("books"));
  folder.write("books/a.txt", text);
  folder.write("books/b.txt", text);
  const RunData data = open_run({"data.train=@books", "data.split=3,1"});
  EXPECT_EQ(heads(*data.train), counting('A', 13));
  EXPECT_EQ(heads(*data.eval), Ids({'N', 'O', 'P', end_token}));
}

TEST_F(Copies, TheSamplesOfOneRecordStayTogether) {
  const fs::path entry = path("cache/entry.tokens");
  TokenCacheWriter writer(entry, 300);
  for (TokenId id = 0; id < 9; ++id) {
    const CacheMark mark{.place = {.line = 1 + id / 3}};
    writer.add_source(mark.place, id % 3 == 0 ? 0 : id, true);  // The records open alike.
    writer.add({.tokens = {id, 0}, .targets = {0, no_target}, .document_starts = {0}}, {&mark, 1});
  }
  writer.commit({});
  const auto last_is_held = [](const std::vector<std::int64_t>& counts) {
    std::vector sides(counts[0], Side::train);
    sides.back() = Side::eval;
    return sides;
  };
  const Regrouping sides = regroup({TokenCache::open(entry, {"a"})}, {"last", last_is_held}, path("cache"));
  EXPECT_EQ(heads(*sides.shares[0].at(0)), counting(0, 6));
  EXPECT_EQ(heads(*sides.shares[1].at(0)), counting(6, 3));
}

TEST_F(Copies, MegatronDataHoldsOutOnlyWhatTrainingLacks) {
  const auto write = [&](const std::string& name, const Ids& numbers, TokenId length = 4) {
    std::vector<std::uint16_t> ids;
    std::vector<std::int64_t> offsets;
    for (const TokenId n : numbers) {
      offsets.push_back(2 * std::ssize(ids));
      ids.insert(ids.end(), length, static_cast<std::uint16_t>(n));
    }
    folder.write(name + ".idx", index_of(Ids(numbers.size(), length), offsets, megatron::IdType::u16));
    folder.write(name + ".bin", bytes_of_array(ids));
  };
  write("a", {0, 1, 2, 3, 1, 10, 4, 10});
  write("b", {10, 11, 12, 13, 14, 0, 15, 14});
  const RunData data =
      open_run({R"(data.train=["@a", "@b"])", "data.split=1,1", "data.seq_length=2", "data.shuffle=false"});
  EXPECT_EQ(data.train->size(), 14);
  const Ids held = all_tokens(*data.eval);
  EXPECT_THAT(held, ::testing::UnorderedElementsAre(4, 4, 14, 14, 14, 14, 15, 15, 15, 15, 14, 14));

  write("short", {0, 1, 0, 1}, 3);
  EXPECT_EQ(open_run({"data.train=@short", "data.split=1,1", "data.seq_length=2"}).eval->size(), 2);
}

}  // namespace
}  // namespace keel::testing
