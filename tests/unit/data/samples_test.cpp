#include "data_fixture.h"

namespace keel::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using Samples = DataTest;

constexpr TokenId none = no_target;

TEST_F(Samples, OnlyTheAnswerAndTheEndAreLabelled) {
  tokenizer.special.prefix = {begin_token};
  const auto dataset = open(R"({"prompt": "xy", "text": "z"} {"prompt": "xa", "text": "bc"})");
  EXPECT_EQ(dataset->sample(0).tokens, (Ids{begin_token, 'x', 'y', 'z', end_token}));
  EXPECT_EQ(dataset->sample(0).targets, (Ids{none, none, 'z', end_token, none}));
  EXPECT_EQ(dataset->sample(1).targets, (Ids{none, ab_token, 'c', end_token, none}));
  EXPECT_EQ(dataset->sample_size(1).tokens, 5);
  EXPECT_EQ(dataset->sample_size(1).targets, 3);
  EXPECT_THAT(reporter.notes,
              ElementsAre(EndsWith("2 samples, 10 tokens, 5 labelled"), EndsWith("tokens: 5 (2 records)")));
}

TEST_F(Samples, TheEndTokenComesOnce) {
  const char* record = R"({"prompt": "p", "text": "x"})";
  tokenizer.special.suffix = {end_token};
  EXPECT_EQ(open(record)->sample(0).targets, (Ids{'x', end_token, none}));
  tokenizer.special.suffix = {mark_token};
  EXPECT_EQ(open(record)->sample(0).targets, (Ids{'x', none, end_token, none}));
  tokenizer.special = {};
  EXPECT_THAT(refusal(record), HasSubstr("eos_token"));
  options.fallback_end_token = 'p';
  EXPECT_EQ(open(record)->sample(0).targets, (Ids{'x', 'p', none}));
}

TEST_F(Samples, TheTokenizersIdsMustBeInTheVocabulary) {
  options.vocabulary = ab_token;
  EXPECT_THAT(refusal("{\"text\": \"x\"}\n{\"text\": \"ab\"}"), HasSubstr(":2: the tokenizer gives id 258"));
  EXPECT_THAT(refusal("x\ny\nab", "data.txt"), HasSubstr(":3: the tokenizer gives id 258"));
}

TEST_F(Samples, TokenIdsNeedNoTokenizer) {
  options.tokenizer = nullptr;
  const auto dataset = open(R"({"input_ids": [1, 2.0, 3], "text": "metadata"}
      {"input_ids": [1, 2, 3, 4], "labels": [9, 8, -100, 4]}
      {"input_ids": [999, 5, 6, 6], "labels": [0, 5, 6, 6], "attention_mask": [0, 1, true, false]})");
  EXPECT_EQ(dataset->sample(0).targets, (Ids{2, 3, none}));
  EXPECT_EQ(dataset->sample(1).targets, (Ids{8, none, 4, none}));
  EXPECT_EQ(dataset->sample(2).tokens, (Ids{5, 6}));
  EXPECT_EQ(dataset->sample(2).targets, (Ids{6, none}));
}

TEST_F(Samples, LongSamplesKeepTheirHead) {
  options.seq_length = 3;
  const auto dataset = open("{\"input_ids\": [1, 2, 3]}\n{\"input_ids\": [4, 5, 6, 7]}");
  EXPECT_EQ(dataset->sample(1).targets, (Ids{5, 6, none}));
  EXPECT_EQ(dataset->longest(), 3);
  EXPECT_THAT(reporter.warnings, ElementsAre(AllOf(HasSubstr("truncated 1 record"), EndsWith("data.jsonl:2"))));
}

constexpr std::string_view partly_unusable = R"({"prompt": "q", "text": "fine"}
{"prompt": "q", "text": " \u3000\n"}
{"prompt": "q", "text": null}
{"prompt": "a question that is too long", "text": "x"}
{"input_ids": [7], "labels": [7]}
{"input_ids": []})";

TEST_F(Samples, UnusableRecordsAreNamedEachTimeTheyAreSkipped) {
  for (int run = 0; run < 2; ++run) {
    EXPECT_EQ(open(partly_unusable)->size(), 1);
    EXPECT_THAT(reporter.warnings,
                ElementsAre(AllOf(HasSubstr("skipped 2 records with an empty answer"), EndsWith(":2, 3")),
                            AllOf(HasSubstr("no tokens"), EndsWith(":6")),
                            AllOf(HasSubstr("no labelled token"), EndsWith(":5")),
                            AllOf(HasSubstr("whole answer"), EndsWith(":4"))));
  }
  EXPECT_THAT(refusal(R"({"text": ""})"), HasSubstr("no usable sample"));
}

TEST_F(Samples, UnusableRecordsCanBeRefused) {
  options.unusable = Unusable::refuse;
  EXPECT_THAT(refusal(std::string(partly_unusable) + "\nbroken"),
              HasSubstr("data.jsonl:2: the record's text is empty"));
  EXPECT_THAT(refusal(R"({"prompt": "a question that is too long", "text": "x"})"), HasSubstr("data.seq_length"));
}

TEST_F(Samples, UnusableRecordsCanBeKeptIfTheyHaveTokens) {
  options.unusable = Unusable::keep;
  const auto dataset = open(partly_unusable);
  ASSERT_EQ(dataset->size(), 5);
  EXPECT_EQ(dataset->sample(2).targets, (Ids{end_token, none}));
  EXPECT_EQ(dataset->sample(3).targets, Ids(16, none));
  EXPECT_EQ(dataset->sample_size(4).targets, 0);
  EXPECT_THAT(reporter.warnings.at(0), AllOf(HasSubstr("kept 2 records"), EndsWith(":2, 3")));
  EXPECT_THAT(reporter.warnings.at(1), AllOf(HasSubstr("skipped 1 record"), EndsWith(":6")));
}

TEST_F(Samples, ALongListOfRecordsIsCutButCounted) {
  std::string records = R"({"text": "x"})";
  for (int i = 0; i < 130; ++i) records += "\n{\"text\": \"\"}";
  open(records);
  EXPECT_THAT(reporter.warnings, ElementsAre(AllOf(HasSubstr("130 records"), HasSubstr("101 and 30 more"))));
}

constexpr std::string_view three_texts = "{\"text\": \"12\"}\n{\"text\": \"3456\"}\n{\"text\": \"78\"}";

TEST_F(Samples, TextsArePackedAndTheTailIsDropped) {
  options.seq_length = 4;
  const auto dataset = open(three_texts);
  ASSERT_EQ(dataset->size(), 2);
  EXPECT_EQ(dataset->sample(0).tokens, (Ids{'1', '2', end_token, '3'}));
  EXPECT_EQ(dataset->sample(0).targets, (Ids{'2', end_token, '3', none}));
  EXPECT_THAT(dataset->sample(0).document_starts, ElementsAre(0));
  EXPECT_THAT(dataset->origin(1), EndsWith("data.jsonl:2"));
  EXPECT_THAT(reporter.notes.back(), HasSubstr("dropped 3 tokens"));

  options.keep_packed_tail = true;
  EXPECT_EQ(open(three_texts)->sample(2).tokens, (Ids{'7', '8', end_token}));
}

TEST_F(Samples, TheTailIsKeptWhenItIsAllThereIs) { EXPECT_EQ(open(three_texts)->longest(), 11); }

TEST_F(Samples, NoTargetCrossesIntoAnIsolatedDocument) {
  options.seq_length = 4;
  options.isolate_documents = true;
  const auto dataset = open(three_texts);
  EXPECT_EQ(dataset->sample(0).targets, (Ids{'2', end_token, none, none}));
  EXPECT_THAT(dataset->sample(0).document_starts, ElementsAre(0, 3));
  EXPECT_THAT(dataset->sample(1).document_starts, ElementsAre(0));
}

TEST_F(Samples, PackingKeepsLabels) {
  options.pack = true;
  const auto dataset =
      open(R"({"prompt": "pq", "text": "x"} {"input_ids": [1, 2], "labels": [-100, 5]} {"text": "y"})");
  EXPECT_EQ(dataset->sample(0).targets, (Ids{none, 'x', end_token, none, 5, 'y', end_token, none}));
}

TEST_F(Samples, WholeRecordsArePackedLongestFirst) {
  options.seq_length = 7;
  options.pack_whole = true;
  const char* records = R"({"input_ids": [1, 2]}
      {"input_ids": [3, 4, 5, 6]}
      {"input_ids": [7, 8, 9], "labels": [7, -100, 9]}
      {"input_ids": [1, 2, 3, 4, 5, 6, 7, 8]})";
  auto dataset = open(records);
  ASSERT_EQ(dataset->size(), 3);
  EXPECT_THAT(reporter.warnings, ElementsAre(AllOf(HasSubstr("truncated 1 record"), EndsWith(":4"))));
  EXPECT_EQ(dataset->sample(1).tokens, (Ids{3, 4, 5, 6, 7, 8, 9}));
  EXPECT_EQ(dataset->sample(1).targets, (Ids{4, 5, 6, 7, none, 9, none}));
  EXPECT_THAT(dataset->origin(1), EndsWith(":2"));
  EXPECT_EQ(dataset->sample(2).tokens, (Ids{1, 2}));
  options.isolate_documents = true;
  dataset = open(records);
  EXPECT_EQ(dataset->sample(1).targets, (Ids{4, 5, 6, none, none, 9, none}));
  EXPECT_THAT(dataset->sample(1).document_starts, ElementsAre(0, 4));

  std::string many;
  for (int i = 0; i < 2500; ++i) many += R"({"input_ids": [1, 2]})";
  EXPECT_EQ(all_tokens(*open(many)).size(), 5000);
}

TEST_F(Samples, AMixedFileIsNotPackedWhateverComesFirst) {
  std::string texts;
  for (int i = 0; i < 300; ++i) texts += fmt::format("{{\"text\": \"x\", \"note\": \"{:1000}\"}}\n", i);
  const std::string ids = "{\"input_ids\": [1, 2]}\n";
  options.threads = 2;
  EXPECT_EQ(open(texts + ids)->size(), 301);
  EXPECT_EQ(open(ids + texts)->size(), 301);
}

}  // namespace
}  // namespace keel::testing
