#include "data/compose/numpy_random.h"
#include "data/compose/run_fixture.h"
#include "data/compose/shares.h"

namespace keel::testing {
namespace {

using ::testing::UnorderedElementsAreArray;

const std::string both = R"(data.train=["@a.jsonl", "@b.jsonl"])";
const std::string weighted = R"(data.train=[1, "@a.jsonl", 3, "@b.jsonl"])";

class Mixture : public RunDataTest {
 protected:
  void SetUp() override {
    write_records("a.jsonl", counting(0, 12));
    write_records("b.jsonl", counting(12, 8));
  }

  void write_records(const std::string& name, const Ids& firsts) {
    std::string records;
    for (const TokenId id : firsts) records += fmt::format("{{\"input_ids\": [{}, 1]}}\n", id);
    folder.write(name, records);
  }
};

TEST_F(Mixture, SourcesWithoutWeightsAreShuffledAsOne) {
  const RunData data = open_run({both, "train.global_batch=3", "train.epochs=1.5"});
  EXPECT_EQ(heads(*data.train), counting(0, 20));
  EXPECT_TRUE(data.shuffle);
  EXPECT_EQ(data.steps_per_epoch, 7);
  EXPECT_EQ(data.total_steps, 11);
  EXPECT_EQ(data.train->origin(13), path("b.jsonl:2"));
  EXPECT_NE(data.train->fingerprint(), fingerprint({R"(data.train=["@b.jsonl", "@a.jsonl"])"}));
}

TEST_F(Mixture, ALoneSourceIsItself) {
  const std::string own = open(read_file(path("a.jsonl")))->fingerprint();
  EXPECT_EQ(fingerprint({"data.train=@a.jsonl"}), own);
  EXPECT_EQ(fingerprint({R"(data.train=[2, "@a.jsonl"])", "data.split=1"}), own);
}

TEST_F(Mixture, WeightsHoldInEveryStretchAndEachPassIsReshuffled) {
  const RunData data = open_run({weighted, "train.epochs=120"});
  EXPECT_FALSE(data.shuffle);
  EXPECT_EQ(data.steps_per_epoch, 20);
  const Ids ids = heads(*data.train);
  ASSERT_EQ(ids.size(), 2400U);
  Ids first;
  Ids second;
  for (const TokenId id : ids) {
    (id < 12 ? first : second).push_back(id);
    ASSERT_LE(std::abs(3 * std::ssize(first) - std::ssize(second)), 3);
  }
  for (auto pass = first.begin(); pass + 24 <= first.end(); pass += 12) {
    EXPECT_THAT(Ids(pass, pass + 12), UnorderedElementsAreArray(counting(0, 12)));
    EXPECT_NE(Ids(pass, pass + 12), Ids(pass + 12, pass + 24));
  }
  // A resumed run starts anywhere.
  for (const std::int64_t index : {2399, 5, 1024, 1023, 2048, 1500}) {
    EXPECT_EQ(data.train->sample(index).tokens.front(), ids[index]);
  }
}

TEST_F(Mixture, ALongerRunBeginsWithAShorterOne) {
  const RunData longer = open_run({weighted, "train.steps=1500"});
  const RunData shorter = open_run({weighted, "train.steps=7"});
  Ids start = heads(*longer.train);
  start.resize(7);
  EXPECT_EQ(heads(*shorter.train), start);
  EXPECT_EQ(shorter.train->fingerprint(), longer.train->fingerprint());
  EXPECT_NE(fingerprint({weighted, "train.seed=1"}), longer.train->fingerprint());
  EXPECT_NE(fingerprint({R"(data.train=[1, "@a.jsonl", 2, "@b.jsonl"])"}), longer.train->fingerprint());
}

TEST_F(Mixture, RecordsAndMegatronDataShareAList) {
  write_corpus("tokens", 20, 100);
  const RunData data = open_run({R"(data.train=[1, "@a.jsonl", 1, "@tokens"])", "data.shuffle=false", "train.steps=6"});
  EXPECT_EQ(heads(*data.train), Ids({0, 100, 1, 108, 2, 116}));
  EXPECT_EQ(data.train->longest(), 8);
  EXPECT_EQ(data.train->sample_size(0).tokens, 2);
}

TEST_F(Mixture, ASplitCutsEachSource) {
  const RunData data = open_run({both, "data.split=2,1,1"});
  EXPECT_EQ(heads(*data.train), Ids({0, 1, 2, 3, 4, 5, 12, 13, 14, 15}));
  EXPECT_EQ(heads(*data.eval), Ids({6, 7, 8, 16, 17}));
  EXPECT_EQ(heads(*data.test), Ids({9, 10, 11, 18, 19}));
  EXPECT_EQ(heads(*open_run({both, "data.split=2,1,1"}, DataUse::evaluate).eval), heads(*data.eval));
}

TEST_F(Mixture, ASplitRoundsAsMegatronCoreDoes) {
  const auto parts = split_share({.sequences = {0, 1010}}, {{949, 50, 1}});
  EXPECT_EQ(parts[1].sequences, (Range{958, 1009}));
  EXPECT_EQ(parts[2].sequences, (Range{1009, 1010}));
  EXPECT_EQ(split_share({.sequences = {0, 10}}, {{1, 2, 1}})[1].sequences, (Range{2, 8}));
}

// The values are those of NumPy 2.5.
TEST_F(Mixture, EvalSizeTakesTheHeadOfNumpysPermutation) {
  EXPECT_THAT(numpy_permutation(20, (1ULL << 40) + 1),
              ElementsAre(19, 17, 12, 0, 9, 5, 15, 11, 16, 14, 4, 1, 10, 6, 7, 18, 8, 13, 2, 3));
  for (const std::string size : {"5", "0.21"}) {
    const Settings settings{both, "train.seed=42", "data.eval_size=" + size};
    const RunData data = open_run(settings);
    EXPECT_EQ(heads(*data.eval), Ids({15, 9, 14, 7, 12}));
    EXPECT_EQ(heads(*data.train), Ids({0, 1, 2, 3, 4, 5, 6, 8, 10, 11, 13, 16, 17, 18, 19}));
    EXPECT_EQ(heads(*open_run(settings, DataUse::evaluate).eval), heads(*data.eval));
  }
}

TEST_F(Mixture, AWeightedMixtureNeverTrainsOnWhatIsHeldOut) {
  for (const std::string setting : {"data.eval_size=5", "data.split=3,1"}) {
    const RunData data = open_run({weighted, setting, "train.epochs=10"});
    const Ids trained = heads(*data.train);
    EXPECT_EQ(data.eval->size(), 5);
    for (const TokenId id : heads(*data.eval)) EXPECT_EQ(std::ranges::count(trained, id), 0);
  }
}

TEST_F(Mixture, EvaluationOpensOnlyWhatItNeeds) {
  const RunData data = open_run({"data.train=@absent", "data.test=@absent", "data.eval=@b.jsonl"}, DataUse::evaluate);
  EXPECT_EQ(heads(*data.eval), counting(12, 8));
}

TEST_F(Mixture, NamesConflictsAndEmptyShares) {
  const auto cites = [](const std::string& first, const std::string& second) {
    return HasSubstr(fmt::format("{} (the command line) and {} (the command line)", first, second));
  };
  EXPECT_THAT(run_refusal({both, "data.eval=@a.jsonl", "data.split=3,1"}), cites("data.eval", "data.split"));
  EXPECT_THAT(run_refusal({both, "data.eval=@a.jsonl", "data.eval_size=2"}), cites("data.eval", "data.eval_size"));
  EXPECT_THAT(run_refusal({both, "data.test=@a.jsonl", "data.split=3,0,1"}), cites("data.test", "data.split"));
  EXPECT_EQ(open_run({both, "data.eval=@a.jsonl", "data.split=3,0,1"}).test->size(), 5);

  EXPECT_THAT(run_refusal({both, "data.eval_size=20"}), HasSubstr("leaves nothing to train on"));
  EXPECT_THAT(run_refusal({both, "data.split=1,99"}), HasSubstr("leaves nothing of " + path("a.jsonl")));
  EXPECT_THAT(run_refusal({weighted, "data.eval_size=19"}), HasSubstr("leaves nothing of"));
  EXPECT_THAT(run_refusal({both, "data.split=99,1"}), HasSubstr("gives no validation sample"));
  EXPECT_EQ(heads(*open_run({both, "data.split=95,5"}).eval), Ids{11});
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("no validation sample from " + path("b.jsonl"))));
  open_run({both, "data.label_after_end=false"});
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("applies to Megatron data only")));
}

}  // namespace
}  // namespace keel::testing
