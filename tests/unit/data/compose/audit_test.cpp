#include <map>
#include <set>

#include "base/random.h"
#include "data/audit/run_audit.h"
#include "run_fixture.h"

namespace keel::testing {
namespace {

using ::testing::Contains;
using ::testing::EndsWith;
using ::testing::IsEmpty;
using namespace std::string_literals;

class Auditing : public RunDataTest {
 protected:
  /// Every finding of an exhaustive audit, as "kind file:line", with the tokens lost and what it repeats.
  std::vector<std::string> findings(const Settings& settings) {
    audit = {.is_exhaustive = true};
    const RunFile run = run_of(settings);
    open_run_data(run, DataUse::train, options, reporter, audit);
    std::vector<std::string> lines;
    for (const SourceAudit& one : audit.sources) list(one.findings.get(), lines);
    list(audit.overlaps.get(), lines);
    return lines;
  }

  void list(const Audit* found, std::vector<std::string>& lines) const {
    if (found == nullptr) return;
    const auto where = [&](const Place& place) { return describe_place(*found, place).substr(path("").size()); };
    for (const FindingKind kind : all_finding_kinds()) {
      found->for_each(kind, [&](const Finding& one) {
        lines.push_back(fmt::format("{} {}{}{}", name_of(kind), where(one.place),
                                    one.tokens > 0 ? fmt::format(" -{}", one.tokens) : "",
                                    one.original.line > 0 ? " = " + where(one.original) : ""));
      });
    }
  }

  /// The lines of the file's broken records, and how many records were read besides.
  std::string broken_lines(const std::string& name, std::string_view contents) {
    folder.write(name, contents);
    findings({"data.train=@" + name, "data.pack=false"});
    const Audit& found = *audit.sources.at(0).findings;
    std::string lines;
    found.for_each(FindingKind::broken, [&](const Finding& one) { lines += fmt::format("{} ", one.place.line); });
    return fmt::format("{}+{}", lines, found.header().lengths.records);
  }

  RunAudit audit;
};

TEST_F(Auditing, EachKindIsFoundWithAColdCacheAndAWarmOne) {
  folder.write("a.jsonl", R"({"prompt": "q", "text": "fine"}
      {"prompt": "far too long a question", "text": null}
      {"input_ids": []}
      {"input_ids": [1, 2], "labels": [1, -100]}
      {"prompt": "123456789", "text": "x"}
      {"prompt": "123456", "text": "wxyz"}
      {"input_ids": [1, 2, 3, 4, 5, 6, 7, 8, 9], "labels": [1, 2, 3, 4, 5, 6, 7, 8, -100]}
      {"prompt": "\ufffd", "text": "x"}
      {"text": "fine", "prompt": "q", "id": 9}
      {"prompt": "qf", "text": "ine"})");
  for (const bool is_cold : {true, false}) {
    tokenizer.encoded_bytes = 0;
    EXPECT_THAT(findings({"data.train=@a.jsonl"}),
                ElementsAre("empty_answer a.jsonl:2 -16", "no_tokens a.jsonl:3", "no_label a.jsonl:4",
                            "answer_lost a.jsonl:5 -3", "answer_cut a.jsonl:6 -3", "prompt_cut a.jsonl:7 -1",
                            "unused_field a.jsonl:9", "odd_text a.jsonl:8", "duplicate a.jsonl:9 = a.jsonl:1"));
    EXPECT_EQ(tokenizer.encoded_bytes > 0, is_cold);
  }
  open_run({"data.train=@a.jsonl"});
  EXPECT_THAT(reporter.notes,
              Contains(EndsWith("0-1 (1 record); 2 (1 record); 5-8 (4 records); 9-16 (3 records); 17-24 (1 record)")));
  EXPECT_THAT(reporter.notes, Contains(EndsWith("kept 1 duplicate: " + path("a.jsonl:9"))));

  findings({"data.train=@a.jsonl", "data.unusable=refuse"});
  EXPECT_THAT(audit.faults, ElementsAre(HasSubstr("has 4 faults")));
  EXPECT_THAT(run_refusal({"data.train=@a.jsonl", "data.unusable=refuse"}), HasSubstr("a.jsonl:2: "));
}

TEST_F(Auditing, WhatPackingAndMaxSamplesLeaveOutIsNamed) {
  folder.write("a.jsonl", "{\"text\": \"123456\"}\n{\"text\": \"789\"}\n{\"text\": \"x\"}\n\nbroken");
  EXPECT_THAT(findings({"data.train={path: @a.jsonl, max_samples: 3}"}),
              ElementsAre("in_tail a.jsonl:2 -3", "in_tail a.jsonl:3 -2", "beyond_limit a.jsonl:5"));
  folder.write("b.txt", "1234\n5678\n\uFFFD\n");
  EXPECT_THAT(findings({"data.train={path: @b.txt, max_samples: 1}"}),
              ElementsAre("odd_text b.txt:3", "in_tail b.txt:2 -7"));
  folder.write("c.jsonl", R"({"prompt": "0123456789", "text": "vwxyz"})");
  EXPECT_THAT(findings({"data.train=@c.jsonl", "data.pack=true"}), ElementsAre("unlabelled_sample c.jsonl:1"));
}

TEST_F(Auditing, ReadingGoesOnPastBrokenRecords) {
  const std::string good = "{\"text\": \"a\"}\n";
  for (const char* bad : {R"({"text": "a)", R"({"text": "a\)", R"({"text": "a")", R"({"text": "a" {"b": 1}})", "hello",
                          R"({"text": [1]})", "{\"text\": \"\xE9\"}", R"({"input_ids": [300]})"}) {
    EXPECT_EQ(broken_lines("a.jsonl", fmt::format("{0}\n{1}{0}\n{0}\n{1}{0}", bad, good)), "1 3 4 6 +2") << bad;
  }
  EXPECT_EQ(
      broken_lines("a.json",
                   "[\n {\n  \"text\": \"a,\n  \"b\": [\n   {}\n  ]\n },\n {\"text\": \"a\"},\n {\"text\": [1]}\n]"),
      "2 9 +1");
  EXPECT_EQ(broken_lines("a.csv", "prompt,text\na\na,b\na,\"b\"c\na,\0\nc,d\n\"e"s), "2 4 5 7 +2");
  EXPECT_EQ(broken_lines("a.txt", "a\n\xFF \xFF\nb\n\0\n"s), "2 4 +1");
}

TEST_F(Auditing, ReadingGoesOnPastBrokenFilesAndSources) {
  make_folder(path("set"));
  folder.write("set/a.jsonl.zip", "PK\x03\x04");
  folder.write("set/b.jsonl", "{\"text\": \"a\"}\n{}");
  write_corpus("c", 4, 284);
  EXPECT_THAT(findings({"data.train=[@missing, @set]", "data.eval=@c"}),
              ElementsAre("broken missing", "broken set/a.jsonl.zip", "broken set/b.jsonl:2", "broken c.bin:sequence 3",
                          "empty_sequence c.bin:sequence 0"));
  EXPECT_EQ(audit.faults.size(), 3);
  for (const fs::directory_entry& file : fs::directory_iterator(path("cache")))
    EXPECT_NE(file.path().extension(), ".tokens");
}

TEST_F(Auditing, HeldOutRecordsAreComparedWithTheTrainingData) {
  const auto write = [&](const char* name, const std::string& letters) {
    std::string records;
    for (const char letter : letters) records += fmt::format("{{\"prompt\": \"q\", \"text\": \"{}\"}}\n", letter);
    folder.write(name, records);
  };
  write("a.jsonl", "12345");
  write("b.jsonl", "62");
  write("c.jsonl", "576");
  const Settings settings{"data.train=[@a.jsonl, @b.jsonl]", "data.eval=@c.jsonl"};
  EXPECT_THAT(findings(settings), ElementsAre("in_training c.jsonl:1 = a.jsonl:5", "in_training c.jsonl:3 = b.jsonl:1",
                                              "duplicate b.jsonl:2 = a.jsonl:2"));
  open_run(settings);
  EXPECT_THAT(reporter.warnings, ElementsAre(EndsWith("c.jsonl:1, 3")));
  write("c.jsonl", "789");
  open_run(settings);
  EXPECT_THAT(reporter.warnings, IsEmpty());

  write_corpus("d", 13);
  write_corpus("e", 2);
  EXPECT_THAT(findings({"data.train=@d", "data.eval=@e"}), Contains("in_training e.bin:sequence 1 = d.bin:sequence 1"));
}

TEST_F(Auditing, WhatARunDoesNotReachIsSaid) {
  write_corpus("a", 20);
  write_corpus("b", 20, 100);
  open_run({"data.train=[{path: @a, weight: 9}, {path: @b, weight: 1}]", "train.steps=30", "data.eval=@a"});
  EXPECT_THAT(reporter.notes, AllOf(Contains(path("b: training takes about 3 of its 12 samples")),
                                    Contains(path("a: validation leaves out 1 token after the last full sample"))));
  folder.write("c.jsonl", R"({"input_ids": [1, 2]} {"input_ids": [3, 4]} {"input_ids": [5, 6]})");
  open_run({"data.train=@c.jsonl", "train.steps=1", "data.eval_size=1"});
  EXPECT_THAT(reporter.notes,
              AllOf(Contains("training takes 1 of its 2 samples"), Contains(HasSubstr("1 for validation"))));
}

TEST_F(Auditing, EachTokenOfASampleIsTracedToItsRecord) {
  // Each record's tokens are one letter, or the end token.
  const auto origins = [&](const Settings& settings) {
    const RunData data = open_run(settings);
    std::map<char, std::set<std::string>> found;
    for (std::int64_t i = 0; i < data.train->size(); ++i) {
      const std::vector<TokenId> tokens = data.train->sample(i).tokens;
      for (std::int64_t at = 0; at < std::ssize(tokens); ++at) {
        if (tokens[at] >= 'a' && tokens[at] <= 'z')
          found[static_cast<char>(tokens[at])].insert(data.train->origin_of_token(i, at).substr(path("").size()));
      }
    }
    std::string text;
    for (const auto& [letter, places] : found) {
      for (const std::string& place : places) text += fmt::format("{} {}; ", letter, place);
    }
    return text;
  };
  make_folder(path("set"));
  folder.write("set/1.json", "{\"text\": \"aa\"}" + std::string(300, '\n') + "{\"text\": \"bbbbbb\"}");
  folder.write("set/2.json", "{\"text\": \"c\"}\n{\"text\": \"ddd\"}");
  for (const char* packing : {"data.pack=true", "data.pack_whole=true", "data.pack=false"})
    EXPECT_EQ(origins({"data.train=@set", packing}),
              "a set/1.json:1; b set/1.json:301; c set/2.json:1; d set/2.json:2; ")
        << packing;
  folder.write("a.txt", "aa\n\nbbbbbbb\nc\ndd");
  EXPECT_EQ(origins({"data.train=[@a.txt, @a.txt]"}), "a a.txt:1; b a.txt:3; c a.txt:4; d a.txt:5; ");
  EXPECT_EQ(origins({"data.train=@a.txt", "data.pack=false"}), "a a.txt:1; b a.txt:3; ");
  write_corpus("m", 4, 'a');
  EXPECT_THAT(
      origins({"data.train=@m", "train.steps=4"}),
      HasSubstr("g m.bin:sequence 1; h m.bin:sequence 2; i m.bin:sequence 2; j m.bin:sequence 2; k m.bin:sequence 3;"));
}

TEST_F(Auditing, DuplicatesAreFoundAmongMoreRecordsThanMemoryHolds) {
  // Runs of 64 rows stand in for the usual 65,536.
  ExternalSorter<RecordDigest> sorter(path("a.audit"), 64);
  std::multimap<std::uint64_t, std::int64_t> wanted;
  for (std::int64_t line = 1; line <= 1000; ++line)
    sorter.add({wanted.emplace(subkey(1, line) % 700, line)->first, {line}});
  std::vector<std::pair<const std::uint64_t, std::int64_t>> sorted;
  sorter.drain([&](const RecordDigest& row) { sorted.emplace_back(row.hash, row.place.line); });
  EXPECT_TRUE(std::ranges::equal(sorted, wanted));
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

}  // namespace
}  // namespace keel::testing
