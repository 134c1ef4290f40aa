// The expected ids are those that the `tokenizers` library gives for the same files.
#include <thread>

#include "tokenizer/small_tokenizers.h"
#include "tokenizer/steps/pattern.h"

namespace keel::testing {
namespace {

using Ends = std::vector<std::size_t>;

Ids with_options(const std::string& options, std::string_view text) {
  return load_json(letter_tokenizer("", options))->encode(text);
}

Ids with_component(const std::string& name, const std::string& component, std::string_view text) {
  return load_json(letter_tokenizer('"' + name + "\": " + component + ","))->encode(text);
}

Ids split_at_dashes(const std::string& behavior, const std::string& invert) {
  return with_component(
      "pre_tokenizer",
      R"({"type": "Split", "pattern": {"String": "-"}, "behavior": ")" + behavior + R"(", "invert": )" + invert + "}",
      "a-b a--b");
}

Ids with_metaspace(const std::string& scheme, const std::string& split) {
  const std::string components = R"("added_tokens": [{"content": "<s>", "special": true}],
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": ")" +
                                 scheme + R"(", "split": )" + split + "},";
  return load_json(letter_tokenizer(components))->encode("ab a<s>a");
}

std::string matches_of(std::string_view expression, std::string_view text) {
  std::string found;
  for (const auto match : tokenizer::regex_pattern(expression)(text)) {
    found += "(" + std::string(text.substr(match.begin, match.end - match.begin)) + ")";
  }
  return found;
}

const std::string llama2_style = letter_tokenizer(R"(
    "added_tokens": [{"content": "<s>", "special": true}],
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]},
    "decoder": {"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},)",
                                                  R"("unk_token": "<unk>", "byte_fallback": true,)");

TEST(Bpe, MergesByRankAndThenFromTheLeft) {
  EXPECT_EQ(with_options("", ""), Ids({}));
  EXPECT_EQ(with_options("", "aaa"), Ids({16, 4}));
  EXPECT_EQ(with_options("", "aab"), Ids({4, 13}));
  EXPECT_EQ(with_options("", "▁ab▁a"), Ids({14, 21, 4}));
}

TEST(Bpe, HeedsTheModelsOptions) {
  EXPECT_EQ(with_options("", "abc"), Ids({13, 6}));
  EXPECT_EQ(with_options(R"("ignore_merges": true,)", "abc"), Ids({22}));
  EXPECT_EQ(with_options(R"("ignore_merges": true,)", "cabc"), Ids({6, 13, 6}));
  EXPECT_EQ(with_options("", "axyb"), Ids({13}));
  EXPECT_EQ(with_options(R"("unk_token": "<unk>",)", "axyb"), Ids({4, 0, 0, 5}));
  EXPECT_EQ(with_options(R"("unk_token": "<unk>", "fuse_unk": true,)", "axyb"), Ids({4, 0, 5}));
  EXPECT_EQ(with_options(R"("unk_token": "<unk>", "byte_fallback": true,)", "añüb"), Ids({4, 11, 12, 0, 5}));
  EXPECT_EQ(with_options(R"("unk_token": "<unk>", "byte_fallback": true,)", "xña"), Ids({11, 12, 0, 4}));
}

TEST(Bpe, KeepsAFallbackByteThatCouldHaveMergedWithAWholeWord) {
  const auto tokenizer = load_json(R"({"model": {"byte_fallback": true, "merges": ["a b", "> a"],
      "vocab": {"<0xC3>": 0, "<0xB1>": 1, "a": 2, "b": 3, ">": 4, "ab": 5, ">a": 6}}})");
  EXPECT_EQ(tokenizer->encode("ñab"), Ids({0, 1, 5}));
}

TEST(Bpe, MergesAMegabyteWithoutABreak) {
  Ids wanted(500'000, 16);
  wanted.push_back(4);
  EXPECT_TRUE(with_options("", std::string(1'000'001, 'a')) == wanted);
}

TEST(PreTokenizer, SplitHasEveryBehavior) {
  EXPECT_EQ(split_at_dashes("Removed", "false"), Ids({4, 5, 7, 4, 5}));
  EXPECT_EQ(split_at_dashes("Isolated", "false"), Ids({4, 8, 5, 7, 4, 8, 8, 5}));
  EXPECT_EQ(split_at_dashes("MergedWithPrevious", "false"), Ids({17, 5, 7, 17, 8, 5}));
  EXPECT_EQ(split_at_dashes("MergedWithNext", "false"), Ids({4, 18, 7, 4, 8, 18}));
  EXPECT_EQ(split_at_dashes("Contiguous", "false"), Ids({4, 8, 5, 7, 4, 19, 5}));
  EXPECT_EQ(split_at_dashes("Removed", "true"), Ids({8, 8, 8}));
  EXPECT_EQ(split_at_dashes("Isolated", "true"), Ids({4, 8, 5, 7, 4, 8, 8, 5}));
  EXPECT_EQ(split_at_dashes("MergedWithPrevious", "true"), Ids({4, 18, 7, 4, 8, 18}));
  EXPECT_EQ(split_at_dashes("MergedWithNext", "true"), Ids({17, 5, 7, 17, 8, 5}));
  EXPECT_EQ(split_at_dashes("Contiguous", "true"), Ids({4, 8, 5, 7, 4, 19, 5}));
}

TEST(PreTokenizer, MetaspaceHasEveryScheme) {
  EXPECT_EQ(with_metaspace("always", "true"), Ids({15, 14, 1, 14}));
  EXPECT_EQ(with_metaspace("always", "false"), Ids({14, 21, 4, 1, 14}));
  EXPECT_EQ(with_metaspace("first", "true"), Ids({15, 14, 1, 4}));
  EXPECT_EQ(with_metaspace("never", "true"), Ids({13, 14, 1, 4}));
}

TEST(PreTokenizer, SplitsByClassOfCharacter) {
  EXPECT_EQ(with_component("pre_tokenizer", R"({"type": "Digits", "individual_digits": true})", "ab11"),
            Ids({13, 9, 9}));
  EXPECT_EQ(with_component("pre_tokenizer", R"({"type": "Digits", "individual_digits": false})", "ab11"),
            Ids({13, 20}));
  EXPECT_EQ(with_component("pre_tokenizer", R"({"type": "Punctuation"})", "a--b"), Ids({4, 8, 8, 5}));
  EXPECT_EQ(with_component("pre_tokenizer", R"({"type": "Whitespace"})", "a--b ab"), Ids({4, 19, 5, 13}));
  EXPECT_EQ(with_component("pre_tokenizer", R"({"type": "WhitespaceSplit"})", "a-b a b"), Ids({17, 5, 4, 5}));
  EXPECT_EQ(with_component("pre_tokenizer", R"({"type": "BertPreTokenizer"})", "a--b ab"), Ids({4, 8, 8, 5, 13}));
  EXPECT_EQ(with_component("pre_tokenizer", R"({"type": "CharDelimiterSplit", "delimiter": "c"})", "acb"), Ids({4, 5}));
}

TEST(Normalizer, RewritesText) {
  EXPECT_EQ(with_component("normalizer", R"({"type": "NFC"})", "e\u0301"), Ids({10}));
  EXPECT_EQ(with_component("normalizer", R"({"type": "NFD"})", "á"), Ids({4}));
  EXPECT_EQ(with_component("normalizer", R"({"type": "NFKC"})", "ａｂ①"), Ids({13, 9}));
  EXPECT_EQ(with_component("normalizer", R"({"type": "Lowercase"})", "ABÉ"), Ids({13, 10}));
  EXPECT_EQ(with_component("normalizer", R"({"type": "StripAccents"})", "a\u0301b"), Ids({13}));
  EXPECT_EQ(with_component("normalizer", R"({"type": "Strip", "strip_left": true, "strip_right": false})", " \ta "),
            Ids({4, 7}));
  EXPECT_EQ(with_component("normalizer", R"({"type": "Replace", "pattern": {"Regex": "-+"}, "content": "c"})", "a--b"),
            Ids({4, 6, 5}));
}

TEST(AddedTokens, HeedTheirFlags) {
  EXPECT_EQ(with_component("added_tokens", R"([{"content": "cc"}, {"content": "ccc"}])", "ccccc"), Ids({24, 23}));
  EXPECT_EQ(with_component("added_tokens", R"([{"content": "<s>", "lstrip": true}])", "a  <s> b"), Ids({4, 1, 7, 5}));
  EXPECT_EQ(with_component("added_tokens", R"([{"content": "<s>", "rstrip": true}])", "a <s>  b"), Ids({4, 7, 1, 5}));
  EXPECT_EQ(with_component("added_tokens", R"([{"content": "cc", "single_word": true}])", "cc écc -cc"),
            Ids({23, 7, 10, 6, 6, 7, 8, 23}));
}

TEST(AddedTokens, AreSoughtBeforeOrAfterNormalizing) {
  const auto tokenizer = load_json(letter_tokenizer(R"("normalizer": {"type": "Lowercase"},
      "added_tokens": [{"content": "CC", "normalized": true}, {"content": "BB", "normalized": false}],)"));
  EXPECT_EQ(tokenizer->encode("cCBBbb"), Ids({23, 24, 5, 5}));
}

TEST(Offsets, PassThroughTheNormalizer) {
  const Encoding encoding = load_json(llama2_style)->encode_with_offsets("c ñ<s>ab");
  EXPECT_EQ(encoding.ids, Ids({3, 6, 3, 11, 12, 1, 15}));
  EXPECT_EQ(encoding.ends, Ends({1, 1, 2, 4, 4, 7, 9}));
}

TEST(Offsets, CoverEverythingThatACharacterWasComposedOf) {
  const auto tokenizer = load_json(byte_tokenizer(R"("normalizer": {"type": "NFC"},)"));
  const Encoding encoding = tokenizer->encode_with_offsets("e\u0301 x");
  EXPECT_EQ(encoding.ids, Ids({0xC3, 0xA9, ' ', 'x'}));
  EXPECT_EQ(encoding.ends, Ends({3, 3, 4, 5}));
  EXPECT_EQ(tokenizer->encode_with_offsets("q\u0307\u0323").ends, Ends({1, 5, 5, 5, 5}));
}

TEST(Offsets, CountDroppedCharacters) {
  EXPECT_EQ(load_json(letter_tokenizer(""))->encode_with_offsets("xxcxc").ends, Ends({3, 5}));
}

TEST(Normalizer, LeavesAloneWhatTheLibrarysUnicodeLacks) {
  const auto tokenizer = load_json(byte_tokenizer(R"("normalizer": {"type": "NFKC"},)"));
  EXPECT_EQ(tokenizer->decode(tokenizer->encode("\u32FE\u32FF"), false), "\u30F2\u32FF");
}

TEST(Regex, ReadsOnigurumasDialect) {
  EXPECT_EQ(matches_of(R"(\s+)", "a\u180E\u0085 b"), "(\u0085 )");
  EXPECT_EQ(matches_of(R"(\d{1,3}+)", "12345"), "(12345)");
  EXPECT_EQ(matches_of(R"(\p{Han}+)", "中文。字"), "(中文)(字)");
  EXPECT_EQ(matches_of(R"([^\s[.,]]+)", "a.b ]c"), "(a)(b)(]c)");
  EXPECT_EQ(matches_of(R"(^\h+\b)", "fa\n0x\n1"), "(fa)(1)");
  EXPECT_EQ(matches_of("a*", "aab"), "(aa)()");
}

TEST(Regex, MatchesLongRuns) {
  const std::string spaces(1'000'000, ' ');
  EXPECT_EQ(matches_of(R"(\s*[\r\n]+|\s+(?!\S))", spaces).size(), spaces.size() + 2);
  EXPECT_EQ(matches_of("(?:ab| )+", spaces.substr(0, 100'000)).size(), 100'002);
}

TEST(Decode, UndoesSentencePieceSpelling) {
  const auto tokenizer = load_json(llama2_style);
  EXPECT_EQ(tokenizer->decode(Ids({1, 15, 3, 11, 12}), false), "<s> ab ñ");
  EXPECT_EQ(tokenizer->decode(Ids({1, 15, 3, 11, 12}), true), "ab ñ");
  EXPECT_EQ(tokenizer->decode(Ids({4, 11, 12, 11, 5}), true), "a\uFFFD\uFFFD\uFFFDb");
}

TEST(Decode, JoinsWithSpacesWhenThereIsNoDecoder) {
  EXPECT_EQ(load_json(letter_tokenizer(""))->decode(Ids({4, 13}), false), "a ab");
}

TEST(ByteTokenizer, EncodesAndDecodesAnyBytes) {
  const auto tokenizer = load_json(byte_tokenizer());
  EXPECT_EQ(tokenizer->encode("a é<|endoftext|>"), Ids({'a', ' ', 0xC3, 0xA9, 256}));
  EXPECT_EQ(tokenizer->special_tokens().end, 256);
  EXPECT_EQ(tokenizer->decode(Ids({'a', 256, -1, 257, 0xC3, 0xA9}), false), "a<|endoftext|>é");
  EXPECT_EQ(tokenizer->decode(Ids({0xE4, 0xB8, 256, 'a', 0xED, 0xA0}), true), "\uFFFDa\uFFFD\uFFFD");
  EXPECT_THAT(error_of([&] { tokenizer->encode("a\xE4"); }), ::testing::HasSubstr("not UTF-8 at byte 1"));
}

TEST(Tokenizer, ServesThreadsAtOnce) {
  const auto tokenizer = load_json(byte_tokenizer());
  const std::string text = "Several threads, one tokenizer.";
  const auto work = [&] {
    for (int i = 0; i < 500; ++i) ASSERT_EQ(tokenizer->decode(tokenizer->encode(text), false), text);
  };
  const std::jthread other(work);
  work();
}

}  // namespace
}  // namespace keel::testing
