#include "base/random.h"
#include "base/text.h"
#include "tokenizer/small_tokenizers.h"

namespace keel::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const std::string begin_template = R"({"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}], "special_tokens": {"<s>": {"ids": [1]}}})";

std::string refusal_of(const std::string& json) {
  std::string message = error_of([&] { load_json(json); });
  EXPECT_THAT(message, HasSubstr("tokenizer.json"));
  return message;
}

SpecialTokens special_tokens_of(const std::string& post_processor, const std::string& config) {
  const ScratchFolder folder;
  folder.write("tokenizer.json", letter_tokenizer(R"("post_processor": )" + post_processor + ","));
  folder.write("tokenizer_config.json", config);
  return load_tokenizer(folder.path())->special_tokens();
}

// A SentencePiece model's protobuf: <unk>, <s>, </s>, and then ▁, a, b and ▁a as ids 3 to 6.
std::string sentencepiece_model() {
  const auto field = [](char tag, const std::string& bytes) {
    return std::string{tag, static_cast<char>(bytes.size())} + bytes;
  };
  const auto piece = [&](const std::string& text, char type) {
    return field('\x0A', field('\x0A', text) + '\x18' + type);
  };
  const std::string bpe_type = field('\x12', "\x18\x02");
  return piece("<unk>", 2) + piece("<s>", 3) + piece("</s>", 3) + piece("▁", 1) + piece("a", 1) + piece("b", 1) +
         piece("▁a", 1) + bpe_type;
}

TEST(SpecialTokens, ComeFromThePostProcessor) {
  const SpecialTokens llama =
      special_tokens_of(R"({"type": "Sequence", "processors": [{"type": "ByteLevel"}, )" + begin_template + "]}",
                        R"({"eos_token": "</s>", "model_max_length": 1000000000000000019884624838656})");
  EXPECT_EQ(llama.prefix, Ids({1}));
  EXPECT_EQ(llama.suffix, Ids());
  EXPECT_EQ(llama.end, 2);

  const SpecialTokens roberta = special_tokens_of(
      R"({"type": "RobertaProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]})", R"({"eos_token": null})");
  EXPECT_EQ(roberta.prefix, Ids({1}));
  EXPECT_EQ(roberta.suffix, Ids({2}));
  EXPECT_EQ(roberta.end, std::nullopt);
}

TEST(SpecialTokens, ThePostProcessorOutranksTheConfigsFlags) {
  const SpecialTokens special = special_tokens_of(
      begin_template, R"({"add_bos_token": false, "add_eos_token": true, "eos_token": {"content": "</s>"}})");
  EXPECT_EQ(special.prefix, Ids({1}));
  EXPECT_EQ(special.suffix, Ids());
  EXPECT_EQ(special.end, 2);
}

TEST(SpecialTokens, TheMapOutranksOnlyAnOldConfig) {
  const ScratchFolder folder;
  folder.write("tokenizer.json", letter_tokenizer(""));
  folder.write("special_tokens_map.json", R"({"eos_token": "<s>"})");
  folder.write("tokenizer_config.json", R"({"eos_token": "</s>"})");
  EXPECT_EQ(load_tokenizer(folder.path())->special_tokens().end, 1);

  folder.write("tokenizer_config.json",
               R"({"eos_token": "<end>", "added_tokens_decoder": {"23": {"content": "<end>"}}})");
  const auto tokenizer = load_tokenizer(folder.path());
  EXPECT_EQ(tokenizer->special_tokens().end, 23);
  EXPECT_EQ(tokenizer->encode("a<end>"), Ids({4, 23}));
}

TEST(Loading, ReadsVocabAndMerges) {
  const ScratchFolder folder;
  folder.write("vocab.json", byte_vocab(R"(, "Ġa": 256, "11": 257, "<|endoftext|>": 258)"));
  EXPECT_FALSE(has_tokenizer(folder.path()));
  EXPECT_THAT(error_of([&] { load_tokenizer(folder.path()); }), HasSubstr("holds no tokenizer"));

  folder.write("merges.txt", "#version: 0.2\r\nĠ a\r\n1 1\r\n");
  EXPECT_TRUE(has_tokenizer(folder.path()));
  EXPECT_EQ(load_tokenizer(folder.path())->encode("11 a<|endoftext|>"), Ids({257, 256, 258}));
  folder.write("config.json", R"({"model_type": "qwen2"})");
  EXPECT_EQ(load_tokenizer(folder.path())->encode("11 a"), Ids({'1', '1', 256}));

  folder.write("merges.txt", "Ġ a\nb b\n");
  EXPECT_THAT(error_of([&] { load_tokenizer(folder.path()); }), HasSubstr("merges.txt:2"));
  folder.write("tokenizer_config.json", R"({"tokenizer_class": "CLIPTokenizer"})");
  EXPECT_THAT(error_of([&] { load_tokenizer(folder.path()); }), HasSubstr("CLIPTokenizer"));
}

#ifdef KEEL_WITH_SENTENCEPIECE
TEST(SentencePiece, ReadsABareModel) {
  const ScratchFolder folder;
  const auto tokenizer = load_tokenizer(folder.write("spm.model", sentencepiece_model()));
  const Encoding encoding = tokenizer->encode_with_offsets("b a");
  EXPECT_EQ(encoding.ids, Ids({3, 5, 6}));
  EXPECT_THAT(encoding.ends, ElementsAre(1, 1, 3));
  EXPECT_EQ(tokenizer->decode(Ids({3, 5, 99, 6, -1}), false), "b a");
  EXPECT_EQ(tokenizer->special_tokens().prefix, Ids());
  EXPECT_EQ(tokenizer->special_tokens().end, 2);
  EXPECT_THAT(error_of([&] { load_tokenizer(folder.write("spm.model", "IQ== 0\n")); }),
              HasSubstr("not a SentencePiece model"));
}

TEST(SentencePiece, TakesAddedTokensFromTheConfig) {
  const ScratchFolder folder;
  folder.write("tokenizer.model", sentencepiece_model());
  const std::string settings = R"("add_bos_token": true, "add_eos_token": true, "bos_token": "<s>",
      "eos_token": "<end>", "added_tokens_decoder": {"7": {"content": "<end>", "special": true}}})";
  folder.write("tokenizer_config.json", "{" + settings);
  const auto tokenizer = load_tokenizer(folder.path());
  EXPECT_EQ(tokenizer->encode("a<end>a<s> a"), Ids({6, 7, 4, 1, 6}));
  EXPECT_EQ(tokenizer->decode(Ids({6, 7, 4, 1, 6}), false), "a<end>a<s> a");
  EXPECT_EQ(tokenizer->decode(Ids({1, 6, 7, 6}), true), "a a");
  EXPECT_EQ(tokenizer->special_tokens().prefix, Ids({1}));
  EXPECT_EQ(tokenizer->special_tokens().suffix, Ids({7}));

  folder.write("tokenizer_config.json", R"({"legacy": true, )" + settings);
  EXPECT_EQ(load_tokenizer(folder.path())->encode("a<end>a"), Ids({6, 7, 6}));
}
#else
TEST(SentencePiece, NamesTheBuildOption) {
  const ScratchFolder folder;
  folder.write("tokenizer.model", sentencepiece_model());
  EXPECT_THAT(error_of([&] { load_tokenizer(folder.path()); }), HasSubstr("KEEL_WITH_SENTENCEPIECE"));
}
#endif

TEST(Loading, ListsTheFilesToExport) {
  const ScratchFolder folder;
  const fs::path json = folder.write("tokenizer.json", "");
  const fs::path merges = folder.write("merges.txt", "");
  const fs::path config = folder.write("tokenizer_config.json", "");
  const fs::path chat = folder.write("chat_template.jinja", "");
  const fs::path other = folder.write("other.json", "");
  EXPECT_THAT(tokenizer_files(folder.path()), ElementsAre(json, merges, config, chat));
  EXPECT_THAT(tokenizer_files(json), ElementsAre(json, config, chat));
  EXPECT_THAT(tokenizer_files(other), ElementsAre(other));
}

TEST(Loading, TheFingerprintFollowsContentsAndNotPaths) {
  const std::string plain = load_json(letter_tokenizer(""))->fingerprint();
  EXPECT_NE(load_json(letter_tokenizer("", R"("ignore_merges": true,)"))->fingerprint(), plain);
  const ScratchFolder folder;
  folder.write("tokenizer.json", letter_tokenizer(""));
  EXPECT_EQ(load_tokenizer(folder.path())->fingerprint(), plain);
  folder.write("special_tokens_map.json", R"({"eos_token": "</s>"})");
  EXPECT_NE(load_tokenizer(folder.path())->fingerprint(), plain);
}

TEST(Refusal, NamesWhatIsUnsupported) {
  EXPECT_THAT(refusal_of(R"({"model": {"type": "Unigram", "vocab": []}})"),
              AllOf(HasSubstr("Unigram"), HasSubstr("input_ids")));
  EXPECT_THAT(refusal_of(letter_tokenizer("", R"("dropout": 0.1,)")), HasSubstr("dropout"));
  for (const std::string component : {"normalizer", "pre_tokenizer", "post_processor", "decoder"}) {
    EXPECT_THAT(refusal_of(letter_tokenizer('"' + component + R"(": {"type": "Novel"},)")),
                AllOf(HasSubstr(component), HasSubstr("Novel")));
  }
  for (const std::string expression : {"[a-z&&[^b]]", "(?m:.)", "[[:alpha:]]", "(a", "\\\\K"}) {
    const std::string replace =
        R"("normalizer": {"type": "Replace", "content": "", "pattern": {"Regex": ")" + expression;
    EXPECT_THAT(refusal_of(letter_tokenizer(replace + "\"}},")), HasSubstr("normalizer.pattern.Regex"));
  }
}

TEST(Refusal, NamesThePlaceOfDamage) {
  EXPECT_THAT(refusal_of(byte_tokenizer().substr(0, 300)), HasSubstr("not valid JSON"));
  EXPECT_THAT(refusal_of("{}"), HasSubstr("\"model\" is missing"));
  EXPECT_THAT(refusal_of(R"({"model": {"vocab": {"a": 0}, "merges": ["a a"]}})"), HasSubstr("model.merges[0]"));
  EXPECT_THAT(refusal_of(R"({"model": {"vocab": {"a": 0, "a": 1}, "merges": []}})"), HasSubstr("comes twice"));
  for (const std::string id : {"-1", "0", "1.5", "2000000000", "\"1\""}) {
    EXPECT_THAT(refusal_of(R"({"model": {"merges": [], "vocab": {"a": 0, "b": )" + id + "}}}"),
                HasSubstr("model.vocab.b"));
  }
}

TEST(Refusal, AMissingUnknownTokenMattersOnlyWhenItIsNeeded) {
  const auto tokenizer = load_json(letter_tokenizer("", R"("unk_token": "[UNK]",)"));
  EXPECT_EQ(tokenizer->encode("ab"), Ids({13}));
  EXPECT_THAT(error_of([&] { tokenizer->encode("x"); }), HasSubstr("[UNK]"));
}

// Changes a byte, or swaps the inside of a string, so that much of the damage gets past the JSON parser.
std::string mutated(std::string file, std::uint64_t seed) {
  const std::vector<std::string> words{"",     "a", "▁",    "Sequence", "ByteLevel", "Metaspace",
                                       "type", "(", "\\\\", "$|^",      "[a"};
  const std::size_t at = subkey(seed, 0) % file.size();
  const std::size_t open = file.find('"', at);
  if (seed % 3 == 0 || open == std::string::npos) {
    file[at] = static_cast<char>(subkey(seed, 1) % 128);
    return file;
  }
  return file.replace(open + 1, file.find('"', open + 1) - open - 1, words[subkey(seed, 1) % words.size()]);
}

TEST(Refusal, ADamagedFileWorksOrIsBadInput) {
  const std::string json =
      letter_tokenizer(R"("added_tokens": [{"content": "<s>", "lstrip": true, "single_word": true}],
      "normalizer": {"type": "Replace", "pattern": {"Regex": "\\s{2,}|[c-d]"}, "content": " "},
      "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Metaspace", "replacement": "▁"},
          {"type": "Split", "pattern": {"String": "-"}, "behavior": "Isolated"}]},
      "decoder": {"type": "Strip", "content": "a", "start": 1, "stop": 2}, "post_processor": )" +
                           begin_template + ",",
                       R"("unk_token": "<unk>", "byte_fallback": true,)");
  const std::string text = "ab  c-ñ <s> 中aaa";
  const ScratchFolder folder;
  int loaded = 0;
  for (std::uint64_t seed = 0; seed < 2000; ++seed) {
    const bool is_json = seed % 10 != 0;
    try {
      const auto tokenizer = load_tokenizer(
          folder.write(is_json ? "a.json" : "a.model", mutated(is_json ? json : sentencepiece_model(), seed)));
      const std::string decoded = tokenizer->decode(tokenizer->encode_with_offsets(text).ids, false);
      EXPECT_EQ(valid_utf8_length(decoded), decoded.size()) << seed;
      ++loaded;
    } catch (const Error& error) {
      EXPECT_EQ(error.status(), ExitStatus::bad_input) << seed;
    }
  }
  EXPECT_GT(loaded, 100);
}

}  // namespace
}  // namespace keel::testing
