#include "config/run_file.h"

#include "config/settings.h"
#include "config/validation.h"
#include "support/fixtures.h"

namespace keel::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

RunFile read(const std::string& text, const std::vector<std::string>& overrides = {}) {
  RunFile run{.name = "run.yaml"};
  for (const Assignment& assignment : read_assignments(parse_yaml(text, run.name), run.name)) run.assign(assignment);
  apply_overrides(run, overrides);
  return run;
}

std::string refusal(const std::string& text, const std::vector<std::string>& overrides = {}) {
  return error_of([&] { validate(read(text, overrides)); });
}

/// Whether `run.cite(literal)` would compile.
template <auto Literal>
concept Compiles = requires { typename std::bool_constant<(SettingKey(Literal()), true)>; };

static_assert(Compiles<[] { return "train.steps"; }>);
static_assert(Compiles<[] { return "model.config.hidden_size"; }>);
static_assert(!Compiles<[] { return "train.step"; }>);
static_assert(!Compiles<[] { return "train"; }>);
static_assert(!Compiles<[] { return "model.configs"; }>);

TEST(SettingKey, EveryKeyHasOneSetting) {
  RunConfig config;
  std::vector<std::string> described;
  std::ranges::transform(settings_of(config), std::back_inserter(described), &Setting::key);
  EXPECT_THAT(described, ::testing::UnorderedElementsAreArray(setting_keys));
}

TEST(RunFile, ReadsEveryKindOfValue) {
  const RunConfig config = read(R"(
model:     {path: a b, init: random}
train:     {steps: 1e3, precision: bf16}
optimizer: {lr: 1e-4, betas: [0.8, 0.9]}
parallel:  {sequence: yes, shard_within: node}
memory:    {limit: 80GiB}
)")
                               .config;
  EXPECT_EQ(config.model.path, "a b");
  EXPECT_EQ(config.model.init, Init::random);
  EXPECT_EQ(config.train.steps, 1000);
  EXPECT_EQ(config.train.precision, Precision::bf16);
  EXPECT_EQ(config.optimizer.lr, 1e-4);
  EXPECT_THAT(config.optimizer.betas, ElementsAre(0.8, 0.9));
  EXPECT_TRUE(config.parallel.sequence);
  EXPECT_EQ(config.parallel.shard_within.kind, ShardScope::Kind::node);
  EXPECT_EQ(config.memory.limit->bytes, std::int64_t{80} << 30);
}

TEST(RunFile, ThePrecisionAndTheMicroBatchAreOpenUnlessGiven) {
  const std::string given = "train: {precision: fp32, micro_batch: 1}";
  EXPECT_EQ(read(given).config.train.precision, Precision::fp32);
  EXPECT_EQ(read(given).config.train.micro_batch, 1);
  for (const RunFile& run : {read("train: {}"), read(given, {"train.precision=auto", "train.micro_batch=null"})}) {
    EXPECT_EQ(run.config.train.precision, Precision::automatic);
    EXPECT_EQ(run.config.train.micro_batch, 0);
    EXPECT_FALSE(run.is_given("train.micro_batch"));
  }
  EXPECT_THAT(refusal("train: {micro_batch: 0}"), HasSubstr("from 1"));
}

TEST(RunFile, OverridesWinAndStayText) {
  const RunFile run = read("train: {steps: 5, seed: 1}", {"train.seed=2", "train.steps=null", "data.train=a #b: c"});
  EXPECT_EQ(run.config.train.seed, 2);
  EXPECT_FALSE(run.config.train.steps);
  EXPECT_EQ(run.config.data.train.at(0).path, "a #b: c");
  EXPECT_EQ(run.cite("train.seed"), "train.seed (the command line)");
}

TEST(RunFile, WhatIsWrittenReadsBack) {
  const RunFile run = read(
      "",
      {"model.path=a\"\\\tb", "data.train=null.txt", "optimizer.lr=1e-5", "memory.limit=1.5GB", "train.epochs=0.5",
       "schedule.warmup_ratio=0.1", "eval.every=epoch", "model.config.rope_scaling={factor: 2.0}", "data.split=9,1",
       "data.system=", "data.template={user: \"a\\n{content}\"}", "data.eval=[{path: a, columns: {query: ''}}, b]"});
  const RunConfig again = read(to_yaml(run.config)).config;
  EXPECT_EQ(to_yaml(again), to_yaml(run.config));
  EXPECT_EQ(again.model.path, "a\"\\\tb");
}

TEST(RunFile, FaultsNameThePlaceAndTheRemedy) {
  EXPECT_THAT(refusal("\noptimizer: {wieght_decay: 1}"),
              AllOf(HasSubstr("run.yaml:2"), HasSubstr("`optimizer.weight_decay`")));
  EXPECT_THAT(refusal("train: {lr: 1}"), HasSubstr("`optimizer.lr`"));
  EXPECT_THAT(refusal("trian: {steps: 1}"), HasSubstr("`train`"));
  EXPECT_THAT(refusal("train:\n  steps: 1\n  steps: 2"), AllOf(HasSubstr("run.yaml:3"), HasSubstr("run.yaml:2")));
  EXPECT_THAT(refusal("train: {steps: 0}"), HasSubstr("from 1 to"));
  EXPECT_THAT(refusal("optimizer: {lr: .nan}"), HasSubstr("a number"));
  EXPECT_THAT(refusal("train: [1"), HasSubstr("not valid YAML"));
  EXPECT_THAT(refusal("{train:\n {steps: 1}},\n"), HasSubstr("run.yaml:2: a comma"));
  EXPECT_THAT(refusal("", {"steps"}), HasSubstr("key=value"));
  EXPECT_THAT(refusal("data: {train: a}"), HasSubstr("model.path is missing"));
  EXPECT_THAT(refusal("train: {steps: 1}\ntrain.epochs: 1", {"model.path=a", "data.train=b"}),
              AllOf(HasSubstr("run.yaml:1"), HasSubstr("run.yaml:2")));
  EXPECT_THAT(refusal("train:\n\tsteps: 1"), HasSubstr("not tabs"));
  EXPECT_THAT(refusal("data: {train: [{path: a, wieght: 1}]}"), HasSubstr("no key `wieght`"));
  EXPECT_THAT(refusal("data: {train: [{path: a, weight: 1}, b]}"), HasSubstr("only some sources"));
  EXPECT_THAT(refusal("a: &a [*a]"), HasSubstr("anchors"));
}

TEST(RunFile, AnOverrideReplacesItsRival) {
  const RunFile run = read("train: {epochs: 2}", {"train.steps=5"});
  EXPECT_FALSE(run.config.train.epochs);
  EXPECT_FALSE(run.is_given("train.epochs"));
}

TEST(RunFile, AnchorsAndMergeKeys) {
  EXPECT_EQ(to_json(parse_yaml("a: &a {x: 1e-5, y: '2'}\rb: {<<: *a, x: no}", "")),
            R"({"a": {"x": 1.0e-05, "y": "2"}, "b": {"x": "no", "y": "2"}})");
}

TEST(RunFile, SourcesInEverySpelling) {
  for (const char* text : {"0.7 a 0.3 b", "[0.7, a, 0.3, b]", "[{path: a, weight: 0.7}, {weight: 0.3, path: b}]"}) {
    EXPECT_EQ(to_json(given_settings(read(std::string("data.train: ") + text))),
              R"({"data": {"train": [{"path": "a", "weight": 0.7}, {"path": "b", "weight": 0.3}]}})");
  }
  EXPECT_EQ(read("data.train: my file.txt").config.data.train.at(0).path, "my file.txt");
}

TEST(RunFile, SettingsWithNoEffectAreReported) {
  RecordingReporter reporter;
  warn_of_idle_settings(read("parallel: {zero: 3, sequence: false}\neval: {every: 5}"), 1, reporter);
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("eval.every"), HasSubstr("parallel.zero")));
}

}  // namespace
}  // namespace keel::testing
