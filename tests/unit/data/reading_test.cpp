#include "base/random.h"
#include "data_fixture.h"

namespace keel::testing {
namespace {

using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using namespace std::string_literals;
using Reading = DataTest;

std::string as_utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    for (const int shift : {big_endian ? 8 : 0, big_endian ? 0 : 8}) bytes += static_cast<char>(unit >> shift);
  }
  return bytes;
}

std::string numbered_records(int count) {
  std::string text;
  for (int i = 1; i <= count; ++i) text += fmt::format(R"({{"text": "{}", "note": "{:>100}"}})", i, "}\\\"{") + "\n";
  return text;
}

TEST_F(Reading, EverySpellingOfTheRecordsGivesTheSameSamples) {
  const std::string a = R"({"prompt": "é😀", "text": "x"})";
  const std::string b = R"({"text": "y]", "prompt": "{"})";
  const std::u16string wide = u"{\"prompt\": \"é😀\", \"text\": \"x\"}\r\n{\"text\": \"y]\", \"prompt\": \"{\"}";
  const std::string clean = open(a + "\n" + b + "\n")->fingerprint();
  const std::vector<std::string> spellings{
      a + "\r\n\r\n" + b,
      a + "\r" + b + "\r",
      "\xEF\xBB\xBF" + a + "\n\xEF\xBB\xBF" + b,
      "\n  \n[" + a + ",\n" + b + "]\n",
      "[\n {\n  \"prompt\": \"\\u00e9\\ud83d\\ude00\",\n  \"text\": \"x\",\n"
      "  \"meta\": {\"text\": [1, {}], \"hash\": 123456789012345678901234567890}\n },\n" +
          b + "\n]",
      as_utf16(u"\uFEFF" + wide, false),
      as_utf16(u"\uFEFF" + wide, true),
      as_utf16(wide, false),
  };
  for (const std::string& spelling : spellings) {
    for (const char* name : {"data.jsonl", "data.JSON", "data.txt"}) {
      EXPECT_EQ(open(spelling, name)->fingerprint(), clean) << name << ": " << spelling;
    }
  }
}

TEST_F(Reading, BrokenRecordsAreNamedByLineAndCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"text": "a")", "not valid JSON"},
      {R"({"text": "a})", "string is not closed"},
      {R"({"text": "a\q"})", "backslash"},
      {R"({"text": NaN})", "NaN"},
      {"{\"text\": \"caf\xE9\"}", "not valid UTF-8"},
      {"hello\x1B", "found `hello\\x1b`"},
      {R"({"text": 3})", "\"text\" is 3, not a string"},
      {R"({"text": "a", "text": "b"})", "twice"},
      {R"({"prompt": null, "text": "b"})", "\"prompt\" is null"},
      {R"({"Prompt": "a", "text": "b"})", "lower case"},
      {R"({"prompt": "a", "completion": "b"})", R"(it has "prompt", "completion")"},
      {R"({"instruction": "a", "output": "b"})", "Alpaca"},
      {R"({"conversations": []})", "ShareGPT"},
      {R"({"messages": []})", "\"messages\" record"},
      {R"({"input_ids": "1 2"})", "not a list"},
      {R"({"input_ids": [1, 2.5]})", "input_ids[1] is 2.5"},
      {R"({"input_ids": [1, 300]})", "input_ids[1] is 300, outside"},
      {R"({"input_ids": [-100, 3]})", "input_ids[0] is -100, outside"},
      {R"({"input_ids": [1, 2], "labels": [1, 4294967297]})", "labels[1] is 4294967297, outside"},
      {R"({"input_ids": [1, 2], "labels": [1]})", "has length 1"},
      {R"({"input_ids": [1, 2], "attention_mask": [1, 2]})", "attention_mask[1] is 2"},
      {R"({"text": "a", "deep": )" + std::string(100000, '['), "nests deeper"},
  };
  for (const auto& [record, cause] : cases) {
    EXPECT_THAT(refusal("{\"text\": \"fine\"}\n\n" + record + "\n{\"text\": \"fine\"}\n{\n"),
                AllOf(HasSubstr("data.jsonl:3: "), HasSubstr(cause)));
  }
}

TEST_F(Reading, RecordsOnOneLineAreToldApartByNumber) {
  EXPECT_THAT(refusal(R"([{"text": "a"}, {"text": "b"}, {"text": 1}])"), HasSubstr("data.jsonl:1: record 3: "));
}

TEST_F(Reading, CutAndEmptyFilesAreRefused) {
  EXPECT_THAT(refusal("[{\"text\": \"a\"},\n"), HasSubstr("not closed"));
  EXPECT_THAT(refusal("{\"text\": \"a\"}\n{\"text\": \"b"), HasSubstr(":2: the record is not valid JSON"));
  for (const char* nothing : {"", "\n \n", "[]", "\xEF\xBB\xBF"}) EXPECT_THAT(refusal(nothing), HasSubstr("is empty"));
  EXPECT_THAT(refusal("", "data.txt"), HasSubstr("is empty"));
  EXPECT_THAT(refusal(" \n", "data.txt"), HasSubstr("no usable sample"));
  EXPECT_THAT(refusal(std::string(300000, ' '), "data.txt"), HasSubstr("only white space"));
}

TEST_F(Reading, OtherFormatsAreRefusedByName) {
  EXPECT_THAT(refusal("\x1F\x8B\x08", "data.jsonl"), HasSubstr("gzip"));
  EXPECT_THAT(refusal("PAR1\x15\x04", "data"), HasSubstr("Parquet"));
  EXPECT_THAT(refusal("text\nhello\n", "data.CSV"), HasSubstr("CSV"));
  EXPECT_THAT(refusal("MMIDIDX\0\0"s, "corpus.idx"), HasSubstr("Megatron"));
  EXPECT_THAT(refusal("ab", "corpus.bin"), HasSubstr("Megatron"));
  EXPECT_THAT(error_of([&] { open_dataset(folder.path() / "corpus", options, reporter); }), HasSubstr("Megatron"));
  EXPECT_THAT(refusal(R"([{"instruction": "a"}])", "data.txt"), HasSubstr("Alpaca"));
  EXPECT_THAT(refusal("one\ntw\0o"s, "data.txt"), HasSubstr("data.txt:2: the file holds a NUL"));
  EXPECT_THAT(refusal(as_utf16(u"\uFEFFa\n"s + char16_t{0xD800} + u"b", false), "data.txt"), HasSubstr("data.txt:2: "));
}

TEST_F(Reading, TextThatOnlyStartsLikeJsonIsText) {
  for (const char* text : {"[1] A footnote", "{\\rtf1}", "{\"quoted\" words}"}) {
    EXPECT_EQ(open(text, "data.txt")->sample(0).tokens[1], text[1]);
  }
}

TEST_F(Reading, ThreadsChangeNeitherTheSamplesNorTheFirstFault) {
  const std::string records = numbered_records(8000);
  options.pack = false;
  const std::string alone = open(records)->fingerprint();
  fs::remove_all(options.cache_folder);
  options.threads = 4;
  const auto dataset = open(records);
  EXPECT_EQ(dataset->fingerprint(), alone);
  EXPECT_EQ(dataset->sample(7999).tokens, (Ids{'8', '0', '0', '0', end_token}));
  EXPECT_THAT(dataset->origin(7999), EndsWith("data.jsonl:8000"));
  EXPECT_THAT(refusal(records + "{\"text\": 1}\n" + records + "oops\n"), HasSubstr("data.jsonl:8001: "));
}

TEST_F(Reading, ARecordMayBeLongerThanABlock) {
  options.seq_length = 1 << 20;
  EXPECT_EQ(open("{\"text\": \"" + std::string(700000, 'x') + "\"}")->longest(), 700001);
}

TEST_F(Reading, LongTextGetsTheTokensOfTheWholeText) {
  const std::vector<std::pair<std::string, std::u16string>> words{{"ab", u"ab"}, {"a", u"a"}, {"😀", u"😀"},
                                                                  {"中", u"中"}, {" ", u" "}, {"\n", u"\r\n"}};
  std::string text;
  std::u16string wide = u"\uFEFF";
  for (int i = 0; i < 300000; ++i) {
    // The second half has no white space to cut at.
    const auto& [word, wide_word] = words[subkey(1, i) % (i < 150000 ? 6 : 4)];
    text += word;
    wide += wide_word;
  }
  tokenizer.marks_start = true;
  options.threads = 3;
  options.seq_length = 1000;
  options.keep_packed_tail = true;
  options.isolate_documents = true;
  Ids wanted = tokenizer.encode(text);
  wanted.push_back(end_token);

  const auto dataset = open(text, "data.txt");
  EXPECT_TRUE(all_tokens(*dataset) == wanted);
  std::int64_t line = 1;
  for (std::int64_t i = 0; i < dataset->size(); ++i) {
    const Sample sample = dataset->sample(i);
    ASSERT_THAT(dataset->origin(i), EndsWith(fmt::format("data.txt:{}", line)));
    ASSERT_EQ(sample.document_starts.size(), 1);
    line += std::ranges::count(sample.tokens, '\n');
  }
  EXPECT_EQ(open(as_utf16(wide, false), "wide.txt")->fingerprint(), dataset->fingerprint());
  EXPECT_THAT(refusal(text + "\xFF", "data.txt"), HasSubstr(fmt::format("data.txt:{}: ", line)));
  options.pack = false;
  EXPECT_EQ(all_tokens(*open(text, "data.txt")), Ids(wanted.begin(), wanted.begin() + 1000));
}

TEST_F(Reading, MutatedFilesAreReadOrRefusedAsBadInput) {
  const std::string clean = R"([{"prompt": "a\n", "text": "é"},)"
                            "\n"
                            R"({"input_ids": [1, 2], "labels": [-100, 2]}])";
  constexpr std::string_view noise = "{}[]\",:\\\n\r 0-\xFF\xEF";
  for (int round = 0; round < 300; ++round) {
    std::string text = clean;
    for (int edit = 0; edit <= round % 3; ++edit) {
      const std::uint64_t draw = subkey(round, edit);
      text.replace(draw % text.size(), (draw >> 20) % 3, 1, noise[(draw >> 40) % noise.size()]);
    }
    try {
      EXPECT_FALSE(all_tokens(*open(text)).empty());
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), ExitStatus::bad_input) << error.what();
    }
  }
}

}  // namespace
}  // namespace keel::testing
