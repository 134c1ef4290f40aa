#include "data/cache/token_cache.h"

#include <cstring>
#include <functional>

#include "base/parallel.h"
#include "data_fixture.h"

namespace keel::testing {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;

class Cache : public DataTest {
 protected:
  static constexpr std::string_view records = R"({"prompt": "p", "text": "hello"})";

  bool tokenises(std::string_view contents = records) {
    tokenizer.encoded_bytes = 0;
    open(contents);
    return tokenizer.encoded_bytes > 0;
  }

  std::vector<fs::path> cached(std::string_view extension) const {
    std::vector<fs::path> files;
    for (const fs::directory_entry& file : fs::directory_iterator(options.cache_folder)) {
      if (file.path().extension() == extension) files.push_back(file);
    }
    return files;
  }

  void edit_entry(const std::function<void(std::string&)>& edit) const {
    const fs::path entry = cached(".tokens").at(0);
    std::string bytes = read_file(entry);
    edit(bytes);
    write_file_atomically(entry, bytes);
  }
};

TEST_F(Cache, IsFoundByContentsNotByName) {
  EXPECT_TRUE(tokenises());
  tokenizer.encoded_bytes = 0;
  EXPECT_THAT(open(records, "copy.jsonl")->origin(0), EndsWith("copy.jsonl:1"));
  EXPECT_EQ(tokenizer.encoded_bytes, 0);
  EXPECT_TRUE(tokenises(R"({"prompt": "p", "text": "jello"})"));
}

TEST_F(Cache, IsKeyedByEverythingThatShapesTheSamples) {
  const std::vector<std::function<void()>> changes{
      [] {},
      [&] { tokenizer.marks_start = true; },
      [&] { tokenizer.special.prefix = {begin_token}; },
      [&] { tokenizer.special.end = 1; },
      [&] { options.seq_length = 8; },
      [&] { options.vocabulary = 299; },
      [&] { options.pack = true; },
      [&] { options.isolate_documents = true; },
      [&] { options.keep_packed_tail = true; },
      [&] { options.unusable = Unusable::keep; },
      [&] { options.pack_whole = true; },
      [&] { options.train_on_prompt = true; },
      [&] { source.max_samples = 1; },
      [&] { source.format = RecordFormat::text; },
      [&] { source.columns["prompt"] = "prompt"; },
  };
  for (std::size_t i = 0; i < changes.size(); ++i) {
    changes[i]();
    EXPECT_TRUE(tokenises()) << i;
    EXPECT_FALSE(tokenises()) << i;
  }
}

TEST_F(Cache, RebuildsAnEntryThatIsCutOrOfAnotherVersion) {
  const auto other_version = [](std::string& bytes) {
    CacheHeader header;
    std::memcpy(&header, bytes.data(), sizeof header);
    ++header.version;
    std::memcpy(bytes.data(), &header, sizeof header);
    header.checksum = hash64(bytes.substr(0, sizeof header - sizeof header.checksum));
    std::memcpy(bytes.data(), &header, sizeof header);
  };
  open(records);
  edit_entry([](std::string& bytes) { bytes.pop_back(); });
  EXPECT_TRUE(tokenises());
  edit_entry([](std::string& bytes) { bytes.clear(); });
  EXPECT_TRUE(tokenises());
  edit_entry(other_version);
  EXPECT_TRUE(tokenises());
}

TEST_F(Cache, RebuildsAnEntryWhoseAuditIsGoneOrCut) {
  open(records);
  fs::resize_file(cached(".audit").at(0), fs::file_size(cached(".audit").at(0)) - 1);
  EXPECT_TRUE(tokenises());
  fs::remove(cached(".audit").at(0));
  EXPECT_TRUE(tokenises());
}

TEST_F(Cache, ADamagedTokenIsNeverTrainedOn) {
  open(records);
  edit_entry([](std::string& bytes) { bytes[sizeof(CacheHeader) + 6] ^= 1; });
  EXPECT_THAT(error_of([&] { open(records)->sample(0); }, ExitStatus::failed), HasSubstr("is damaged"));
}

TEST_F(Cache, TheTokenWidthFitsTheVocabulary) {
  for (const TokenId vocabulary : {65535, 65536, 200000}) {
    options.vocabulary = vocabulary;
    const TokenId top = vocabulary - 1;
    const auto dataset = open(fmt::format(R"({{"input_ids": [{0}, 1, 2], "labels": [0, {0}, -100]}})", top));
    EXPECT_EQ(dataset->sample(0).tokens, (Ids{top, 1, 2}));
    EXPECT_EQ(dataset->sample(0).targets, (Ids{top, no_target, no_target}));
  }
}

TEST_F(Cache, OneOfManyOpenersBuildsIt) {
  const fs::path file = folder.write("data.txt", std::string(100000, 'x'));
  parallel_for_each(4, 4, [&](std::int64_t, int) {
    Reporter silent;
    EXPECT_EQ(open_dataset(file, options, silent)->size(), 6250);
  });
  EXPECT_EQ(tokenizer.encoded_bytes, 100000);
}

TEST_F(Cache, NamesTheRecordThatMemoryDoesNotSufficeFor) {
  tokenizer.before_encoding = [](std::string_view text) {
    if (text.size() > 1000) throw std::bad_alloc();
  };
  const std::string text =
      fmt::format("{0}\n{{\"prompt\": \"p\", \"text\": \"{1}\"}}\n{0}\n", records, std::string(2000, 'x'));
  EXPECT_THAT(error_of([&] { open(text); }, ExitStatus::does_not_fit),
              HasSubstr("data.jsonl:2: out of memory while tokenising"));
}

TEST_F(Cache, NoPartialFileStaysBehind) {
  refusal(std::string(records) + "\nbroken");
  EXPECT_TRUE(cached(".partial").empty());
  EXPECT_TRUE(cached(".tokens").empty());
}

}  // namespace
}  // namespace keel::testing
