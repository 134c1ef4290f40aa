#include "data/audited_dataset.h"
#include "data/formats/source_files.h"
#include "data_fixture.h"

namespace keel::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class DataSets : public DataTest {
 protected:
  /// Makes the data set anew. A JSON file gets a record for each letter, and any other file the text itself.
  void make(const std::map<std::string, std::string>& files) {
    fs::remove_all(folder.path() / "set");
    for (const auto& [name, text] : files) {
      make_folder((folder.path() / "set" / name).parent_path());
      std::string records;
      for (const char letter : text) records += fmt::format("{{\"text\": \"{}\"}}\n", letter);
      folder.write("set/" + name, name.ends_with(".jsonl") ? records : text);
    }
  }

  /// The letters of the records that a setting takes.
  std::string read(const std::string& setting = "data.train", const std::string& path = "set") {
    reporter = {};
    source.path = folder.path() / path;
    options.pack = false;
    SourceAudit audit{.setting = setting};
    Ids tokens = all_tokens(*open_dataset(source, options, reporter, audit));
    std::erase(tokens, end_token);
    return {tokens.begin(), tokens.end()};
  }

  std::string read_split(const std::string& split) {
    source.split = split;
    return read();
  }

  std::string refusal_of(const std::string& setting = "data.train") {
    return error_of([&] { read(setting); });
  }
};

TEST_F(DataSets, EachSettingTakesItsOwnSplit) {
  const std::vector<std::array<std::string, 3>> layouts{
      {"train.jsonl", "dev.jsonl", "test.jsonl"},
      {"qa_training2.jsonl", "qa-val.jsonl", "sub/eval_1.jsonl"},
      {"train/test.jsonl", "x/valid_2/a.jsonl", "my-test/train.jsonl"},
      {"data/train-00000-of-00001.jsonl", "data/validation-00000-of-00001-ab.jsonl", "data/test-00000-of-00001.jsonl"},
  };
  for (const auto& [train, validation, test] : layouts) {
    make({{train, "ac"}, {validation, "v"}, {test, "t"}});
    EXPECT_EQ(read("data.eval") + read("data.test"), "vt") << train;
    EXPECT_EQ(read(), "ac") << train;
    EXPECT_THAT(reporter.notes,
                Contains(AllOf(HasSubstr("split `train`"), HasSubstr("validation"), HasSubstr("test"))));
  }
  EXPECT_EQ(read_split("test + train"), "tac");
  source.split = "tset";
  EXPECT_THAT(refusal_of(), HasSubstr("no split `tset`. Set `split` to one of test, train, validation"));
}

TEST_F(DataSets, HeldOutDataNeverFallsOntoTheTrainingSplit) {
  make({{"train.jsonl", "a"}, {"test.jsonl", "t"}});
  EXPECT_EQ(read("data.eval"), "t");
  make({{"data/train_sft-00000-of-00001.jsonl", "a"}, {"data/test_sft-00000-of-00001.jsonl", "t"}});
  EXPECT_EQ(read() + read("data.eval"), "at");
  make({{"test.jsonl", "t"}});
  EXPECT_THAT(refusal_of(), HasSubstr("none is plainly the one for training"));
  make({{"train.jsonl", "a"}});
  EXPECT_THAT(refusal_of("data.eval"), HasSubstr("the one for data.eval"));
  EXPECT_THAT(refusal_of("data.test"), HasSubstr("the one for data.test"));
  source.split = "train";
  EXPECT_EQ(read("data.eval"), "a");
}

TEST_F(DataSets, WhatIsLeftOutIsNamed) {
  make({{"contest.jsonl", "a"}, {"latest.jsonl", "c"}, {"notes.txt", "n"}, {"run.log", "l"}, {"a.jsonl.bak", "x"}});
  EXPECT_EQ(read("data.eval"), "ac");
  EXPECT_THAT(reporter.notes, Contains(HasSubstr("not data: a.jsonl.bak, run.log")));
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("another kind: notes.txt")));
  EXPECT_EQ(read("data.train", "set/*.log"), "l");
  make({{"train.jsonl", "a"}, {"train.csv", "text\na"}, {"more.jsonl", "m"}});
  EXPECT_EQ(read(), "a");
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("train.csv"), HasSubstr("no split: more.jsonl")));
  make({{"corpus.jsonl", "a"}, {"test.jsonl", "t"}});
  EXPECT_EQ(read(), "a");
  EXPECT_EQ(read("data.train", "set/*.jsonl"), "at");
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("splits train, test, and all are read")));
  make({{"wiki_00", "w"}});
  EXPECT_THAT(refusal_of(), HasSubstr("holds no data file, only wiki_00"));
  make({{"a.jsonl", "a"}, {"b.jsonl.xz", "b"}});
  EXPECT_THAT(refusal_of(), HasSubstr("b.jsonl.xz is an xz file"));
}

TEST_F(DataSets, ACardDeclaresSubsetsAndSplits) {
  const std::string configs =
      "configs:\n"
      "- {config_name: en, data_dir: en}\n"
      "- config_name: fr\n"
      "  data_files:\n"
      "  - {split: train, path: [fr/2.jsonl, './fr/**/1*']}\n"
      "  - {split: hard, path: fr/3.jsonl}\n"
      "  - {split: test, path: fr/gone.jsonl}\n";
  const auto with_card = [&](const std::string& card) {
    make({{"README.md", card},
          {"en/train.jsonl", "e"},
          {"en/test.jsonl", "t"},
          {"fr/1.jsonl", "1"},
          {"fr/2.jsonl", "2"},
          {"fr/3.jsonl", "3"}});
  };
  with_card("---\n" + configs + "---\n# Title\n---\n");
  EXPECT_THAT(refusal_of(), HasSubstr("has the subsets en, fr"));
  source.subset = "en";
  EXPECT_EQ(read() + read("data.eval"), "et");
  source.subset = "frr";
  EXPECT_THAT(refusal_of(), HasSubstr("Did you mean `fr`?"));
  source.subset.reset();
  with_card("\xEF\xBB\xBF\r\n--- \r\n" + configs + "  default: true\r\n---");
  EXPECT_EQ(read(), "21");
  EXPECT_THAT(refusal_of("data.test"), HasSubstr("README.md:9: `fr/gone.jsonl` matches no file"));
  EXPECT_EQ(read_split("hard"), "3");
  with_card("---\n" + configs + "  default: true\n  filters: [[a, ==, 1]]\n---\n");
  EXPECT_THAT(refusal_of(), HasSubstr("`filters`"));
  with_card("# Title");
  source.subset = "en";
  EXPECT_THAT(refusal_of(), HasSubstr("no subset `en`"));
}

TEST_F(DataSets, ASavedFolderListsItsOwnFiles) {
  make({{"dataset_dict.json", R"({"splits": ["train", "hard"]})"},
        {"train/state.json", R"({"_data_files": [{"filename": "2.jsonl"}, {"filename": "1.jsonl"}]})"},
        {"train/1.jsonl", "1"},
        {"train/2.jsonl", "2"},
        {"train/stale.jsonl", "s"},
        {"hard/state.json", R"({"_data_files": [{"filename": "gone.jsonl"}]})"}});
  EXPECT_EQ(read(), "21");
  EXPECT_EQ(read("data.eval", "set/train"), "21");
  source.split = "hard";
  EXPECT_THAT(refusal_of(), HasSubstr("lacks hard/gone.jsonl"));
}

TEST_F(DataSets, SlicesCountRecordsOverFiles) {
  make({{"train-1.jsonl", "0123"}, {"train-2.jsonl", "456789"}, {"test.jsonl", "xyz"}});
  for (const auto& [split, letters] : std::map<std::string, std::string>{{"train[:3]", "012"},
                                                                         {"train[1:3]", "12"},
                                                                         {"train[3:6]", "345"},
                                                                         {"train[-2:]+test[:-1]", "89xy"},
                                                                         {"train[25%:35%]", "23"},
                                                                         {"train[8:1_000]", "89"},
                                                                         {"test[:]", "xyz"}}) {
    EXPECT_EQ(read_split(split), letters) << split;
  }
  source.max_samples = 2;
  EXPECT_EQ(read_split("train[3:]"), "34");
  for (const char* split : {"train[", "train[1]", "train[:0.5%]", "train[:5%](pct1_dropremainder)", "train+"})
    EXPECT_THAT(error_of([&] { read_split(split); }), HasSubstr("cannot read the split")) << split;
  EXPECT_THAT(error_of([&] { read_split("train[:1%]"); }), HasSubstr("holds no record"));
  make({{"book.txt", "a\nb"}});
  EXPECT_THAT(error_of([&] { read_split("train[:1]"); }), HasSubstr("cannot slice"));
}

TEST(HubIds, APathIsNeverTakenForOne) {
  for (const char* path : {"corpus", "absent/rows.jsonl", "absent/*", "./a/b", "/a", "a/b/c"})
    EXPECT_FALSE(is_hub_dataset({.path = path})) << path;
  EXPECT_TRUE(is_hub_dataset({.path = "absent/rows"}));
  EXPECT_TRUE(is_hub_dataset({.path = "corpus", .subset = "en"}));
}

}  // namespace
}  // namespace keel::testing
