#include <zlib.h>
#include <zstd.h>

#include "base/random.h"
#include "data/formats/block_reader.h"
#include "data_fixture.h"

namespace keel::testing {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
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

std::string gzipped(std::string text) {
  z_stream stream{};
  deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  EXPECT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string zstd_packed(const std::string& text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
  return packed;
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
      gzipped(a + "\n" + b.substr(0, 5)) + gzipped("") + gzipped(b.substr(5)) + "\0\0\0"s,
      gzipped(as_utf16(wide, true)),
      zstd_packed(a + "\n" + b.substr(0, 5)) + zstd_packed("") + zstd_packed(b.substr(5)),
  };
  for (const std::string& spelling : spellings) {
    for (const char* name : {"data.jsonl", "data.JSON", "data.txt", "data.jsonl.gz"}) {
      EXPECT_EQ(open(spelling, name)->fingerprint(), clean) << name << ": " << spelling;
    }
  }
}

TEST_F(Reading, WhatPythonAndPeopleAddToJsonIsRead) {
  options.pack = false;
  const std::string text = R"("text": "NaN, \" -Infinity,]\\")";
  const std::string clean = open("{" + text + R"(} {"text": "b"})")->fingerprint();
  for (const std::string& spelling : {
           R"([{"a": NaN, )" + text + R"(, "b": [Infinity, -Infinity]}, {"text": NaN}, {"text": "b"}])",
           "{" + text + ", \"a\": [1,\n],\n}\n{\"text\": \"b\", }",
           "```json\n// made on Monday\n{" + text + "}\n# {\"text\": \"old\"}\n{\"text\": \"b\"}\n```",
       }) {
    EXPECT_EQ(open(spelling)->fingerprint(), clean) << spelling;
  }
}

TEST_F(Reading, ADamagedZstandardFileIsNamed) {
  const std::string records = numbered_records(8000);
  const std::string packed = zstd_packed(records);
  EXPECT_EQ(open(packed, "data.jsonl.zst")->fingerprint(), open(records)->fingerprint());
  EXPECT_THAT(refusal(packed.substr(0, packed.size() - 1), "data.zst"), HasSubstr("data.zst is truncated"));
  EXPECT_THAT(refusal(packed + "some junk"), HasSubstr("damaged Zstandard file"));
}

TEST_F(Reading, ATitleIsNotTakenForTheHeaderNorARowForATitle) {
  EXPECT_EQ(open("Sayings\ntext\na\n", "data.csv")->fingerprint(), open(R"({"text": "a"})")->fingerprint());
  EXPECT_THAT(refusal("Sayings\nq,a\n1,2\n", "data.csv"), HasSubstr("`Sayings`. Remove that line if it is a title"));
  source.format = RecordFormat::text;
  source.columns = {{"prompt", "q"}};
  const std::string clean = open(R"({"q": "text"} {"q": "b"})")->fingerprint();
  EXPECT_EQ(open("q,a\ntext,1\nb,2\n", "data.csv")->fingerprint(), clean);
}

TEST_F(Reading, BrokenRecordsAreNamedByLineAndCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"text": "a")", "not valid JSON"},
      {R"({"text": "a})", "string is not closed"},
      {R"({"text": "a\q"})", "backslash"},
      {"{\"text\": \"caf\xE9\"}", "not valid UTF-8"},
      {"hello\x1B", "found `hello\\x1b`"},
      {R"({"text": [3]})", "\"text\" is [3], not a string"},
      {R"({"text": "a", "text": "b"})", "twice"},
      {R"({"Prompt": "a", "text": "b"})", "lower case"},
      {R"({"prompt": "a", "reply": "b"})", R"(it has "prompt", "reply")"},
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
  EXPECT_THAT(refusal(R"([{"text": "a"}, {"text": "b"}, {"text": [1]}])"), HasSubstr("data.jsonl:1: record 3: "));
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
  EXPECT_THAT(refusal("\xFD\x37zXZ", "data.jsonl"), HasSubstr("xz file"));
  EXPECT_THAT(refusal(gzipped("members"), "data.tar.gz"), HasSubstr("tar archive"));
  EXPECT_THAT(refusal("version https://git-lfs.github.com/spec/v1\n", "data.parquet"), HasSubstr("Git LFS pointer"));
  EXPECT_THAT(refusal("MMIDIDX\0\0"s, "corpus.idx"), HasSubstr("Megatron"));
  EXPECT_THAT(refusal("ab", "corpus.bin"), HasSubstr("Megatron"));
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
  EXPECT_THAT(refusal(records + "{\"text\": [1]}\n" + records + "oops\n"), HasSubstr("data.jsonl:8001: "));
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

TEST_F(Reading, ADamagedGzipFileIsNamed) {
  const std::string records = numbered_records(8000);
  std::string packed = gzipped(records);
  EXPECT_EQ(open(packed)->fingerprint(), open(records)->fingerprint());
  for (const std::size_t size : {std::size_t{3}, packed.size() / 2, packed.size() - 1}) {
    EXPECT_THAT(refusal(packed.substr(0, size), "data.gz"), HasSubstr("data.gz is truncated"));
  }
  EXPECT_THAT(refusal(packed + "junk"), HasSubstr("damaged gzip file"));
  packed[packed.size() - 6] ^= 1;
  EXPECT_THAT(refusal(packed), HasSubstr("damaged gzip file"));
}

TEST_F(Reading, EverySpellingOfATableGivesTheSameSamples) {
  const std::string clean =
      open(R"({"prompt": "é, \"q\"\n\nr", "text": "a\\"} {"prompt": "", "text": "5\" b"})")->fingerprint();
  const auto table = [](const std::string& separator) {
    return fmt::format("prompt{0}text\n\"é, \"\"q\"\"\n\nr\"{0}a\\\n{0}5\" b", separator);
  };
  const std::vector<std::string> spellings{
      table(","),
      table(";") + "\n",
      table("\t"),
      table(", "),
      "sep=|\n" + table("|"),
      gzipped(table(",")),
      "Sayings, May 2024\n\n" + table(";"),
      "Sayings,\nMade by,the mill\n,\n" + table(","),
      "```csv\n" + table(",") + "\n```\n",
      "\xEF\xBB\xBF\r\n, Text ,\"Prompt\",\r\n0,a\\, \"é, \"\"q\"\"\r\n\r\nr\"\r\n,,,\r\n\r\n1,\"5\"\" b\",\"\",,\r\n",
      as_utf16(u"\uFEFFprompt\ttext\r\n\"é, \"\"q\"\"\n\nr\"\ta\\\r\n\t5\" b\r\n", false),
  };
  for (const std::string& spelling : spellings) EXPECT_EQ(open(spelling, "data.CSV")->fingerprint(), clean) << spelling;
  EXPECT_EQ(open(gzipped(table("\t")), "data.tsv.gz")->fingerprint(), clean);
  EXPECT_THAT(open(table(","), "data.csv")->origin(1), EndsWith("data.csv:5"));
  EXPECT_EQ(open("input_ids,labels\n\"[1, 2]\",\"[-100, 5]\"", "data.csv")->sample(0).targets, (Ids{5, no_target}));
}

TEST_F(Reading, BrokenRowsAreNamedByLineAndCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"a,b,c", "has 3 fields, but the header on line 1 has 2"},
      {"a", "has 1 field,"},
      {"a,\"b\nc,d", "never closed"},
      {"a,\"b\" c", "`c` follows a field's closing quote"},
      {"a,caf\xE9", "not valid UTF-8"},
      {"a,b\0"s, "NUL"},
      {"prompt,text", "repeats the header"},
  };
  for (const auto& [row, cause] : cases) {
    EXPECT_THAT(refusal("prompt,text\n\"a\nb\",c\n" + row + "\n", "data.csv"),
                AllOf(HasSubstr("data.csv:4: "), HasSubstr(cause)));
  }
  EXPECT_THAT(refusal("question,answer\na,b", "data.csv"), HasSubstr(R"(it has "question", "answer")"));
  EXPECT_THAT(refusal("text\n", "data.csv"), HasSubstr("is empty"));
}

TEST_F(Reading, ParquetRowsAreRecords) {
  // pyarrow wrote the three records below into it, in two row groups, beside a column of NaN and null.
  const std::string bytes = read_file(KEEL_TEST_DATA "/rows.parquet");
#ifdef KEEL_WITH_PARQUET
  options.chat_template = {"default"};
  options.seq_length = 100;
  const std::string clean = open(R"({"text": "a \"b\"\n"} {"input_ids": [1, 2, 3]}
      {"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "r"}]})")
                                ->fingerprint();
  const auto dataset = open(bytes, "data");
  EXPECT_EQ(dataset->fingerprint(), clean);
  EXPECT_THAT(dataset->origin(2), EndsWith("data:3"));
  EXPECT_THAT(refusal(bytes.substr(0, bytes.size() - 9), "data"), HasSubstr("does not read as a Parquet file"));
  EXPECT_THAT(refusal("other", "data.arrow"), HasSubstr("does not read as an Arrow file"));
#else
  EXPECT_THAT(refusal(bytes, "data"), HasSubstr("KEEL_WITH_PARQUET"));
#endif
}

#ifdef KEEL_WITH_PARQUET
TEST_F(Reading, ParquetValuesAreThoseOfTheJsonThatTheyCameFrom) {
  // pyarrow wrote its columns as JSON (the second cell is not valid), a struct, a map, a decimal and a double.
  const fs::path file = KEEL_TEST_DATA "/values.parquet";
  EXPECT_EQ(open_blocks(file, FileFormat::parquet)->next().value_or(RecordBlock()).text,
            R"({"cell":{"a": [1, "x\n", null]},"arguments":{"city":"Wend"},"pairs":{"k":1,"l":2},"price":1.50,)"
            R"("score":null})"
            R"({"cell":"\"b\",\"c\":1","arguments":{"days":5.0},"pairs":{},"price":null,"score":null})"
            R"({"cell":null,"arguments":null,"pairs":null,"price":null,"score":0.5})");
  EXPECT_EQ(open_blocks(file, FileFormat::parquet)->count_records(), 3);
}
#endif

TEST_F(Reading, FoldersAndGlobsAreOneDataset) {
  make_folder(folder.path() / "set[1]/sub");
  folder.write("set[1]/b.csv", "text\n3\n\"\"\n");
  folder.write("set[1]/a.jsonl", "{\"text\": \"1\"}\n{\"text\": \"\"}\n{\"text\": \"2\"}");
  folder.write("set[1]/a0.jsonl", "");
  folder.write("set[1]/sub/c.jsonl.gz", gzipped("\n{\"text\": \"4\"}"));
  for (const char* other : {"README.md", "dataset_info.json", ".hidden"}) folder.write("set[1]/"s + other, "5");
  fs::create_directory_symlink("..", folder.path() / "set[1]/sub/up");
  options.threads = 2;
  options.pack = false;
  const auto texts = [&](const std::string& path) {
    Ids tokens = all_tokens(*open_path(path));
    std::erase(tokens, end_token);
    return std::string(tokens.begin(), tokens.end());
  };
  EXPECT_EQ(texts("set[1]"), "1234");
  EXPECT_THAT(reporter.notes, Contains(EndsWith("not data: .hidden, README.md, dataset_info.json")));
  EXPECT_THAT(reporter.warnings,
              ElementsAre(AllOf(HasSubstr("a.jsonl:2; "), EndsWith("b.csv:3")), EndsWith("a0.jsonl is empty")));
  EXPECT_THAT(open_path("set[1]/")->origin(3), EndsWith("sub/c.jsonl.gz:2"));
  EXPECT_EQ(texts("set[1]/[ab].*"), "123");
  EXPECT_EQ(texts("s*/**/*.jsonl*"), "124");
  EXPECT_EQ(texts("set[1]/*.md"), "5");
  EXPECT_THAT(error_of([&] { open_path("set[1]/*.tsv"); }), HasSubstr("matches no data file"));
  EXPECT_THAT(error_of([&] { open_path("set[1]/d*"); }), HasSubstr("only dataset_info.json"));

  folder.write("set[1]/sub/d.jsonl", "\n\nbroken");
  EXPECT_THAT(error_of([&] { open_path("set[1]"); }), HasSubstr("sub/d.jsonl:3: "));
  source.max_samples = 4;
  EXPECT_EQ(texts("set[1]"), "123");
  source.max_samples = 1;
  EXPECT_EQ(texts("set[1]"), "1");
}

}  // namespace
}  // namespace keel::testing
