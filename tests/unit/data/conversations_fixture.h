#pragma once

#include <array>

#include "data/audit/shown_sample.h"
#include "data_fixture.h"

namespace keel::testing {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using Cases = std::vector<std::pair<std::string, std::string>>;

/// A token for each byte, six special ones, and two merges that can span the start of an answer.
struct ChatTokenizer final : Tokenizer {
  static constexpr std::array<std::string_view, 8> words{"<s>",        "</s>",  "<|im_start|>", "<|im_end|>",
                                                         "<|eot_id|>", "<end>", "\n\n",         ":("};
  static constexpr TokenId im_end = 259;
  static constexpr TokenId first_merge = 262;

  std::vector<TokenId> encode(std::string_view text) const override { return encode_with_offsets(text).ids; }

  Encoding encode_with_offsets(std::string_view text) const override {
    Encoding encoding;
    for (std::size_t at = 0; at < text.size(); encoding.ends.push_back(at)) {
      const auto word =
          std::ranges::find_if(words, [&](std::string_view one) { return text.substr(at).starts_with(one); });
      encoding.ids.push_back(word == words.end() ? static_cast<unsigned char>(text[at]) : 256 + (word - words.begin()));
      at += word == words.end() ? 1 : word->size();
    }
    return encoding;
  }

  std::string decode(std::span<const TokenId> ids, bool skip_special) const override {
    std::string text;
    for (const TokenId id : ids) {
      if (id < 256) text += static_cast<char>(id);
      if (id >= (skip_special ? first_merge : 256)) text += words.at(id - 256);
    }
    return text;
  }

  const SpecialTokens& special_tokens() const override { return special; }
  std::string fingerprint() const override { return "chat"; }

  SpecialTokens special{.prefix = {begin_token}, .end = end_token};
};

constexpr std::string_view two_turns = R"({"messages": [{"role": "system", "content": " S "},
  {"role": "user", "content": " a "}, {"role": "assistant", "content": " b "},
  {"role": "user", "content": "c"}, {"role": "assistant", "content": "d"}]})";
constexpr std::string_view one_turn = R"({"instruction": "q", "output": "r"})";

class Conversations : public DataTest {
 protected:
  Conversations() {
    options.seq_length = 400;
    options.tokenizer = [this]() -> const Tokenizer& { return chat_tokenizer; };
    options.tokenizer_path = [this] { return folder.path(); };
    use_parts({{"system", "S={content};"}, {"user", "U={content};"}, {"assistant", "A={content}"}});
  }

  void use_parts(std::map<std::string, std::string> parts) { options.chat_template = {"custom", std::move(parts)}; }

  void use_jinja(std::string_view text) {
    options.chat_template = {};
    folder.write("chat_template.jinja", text);
  }

  /// The first sample as text, with its labelled tokens between « and ».
  std::string shown(std::string_view records, const std::string& name = "data.jsonl") {
    return all_shown(records, name).front();
  }

  std::vector<std::string> all_shown(std::string_view records, const std::string& name = "data.jsonl") {
    const auto dataset = open(records, name);
    std::vector<std::string> texts;
    for (std::int64_t i = 0; i < dataset->size(); ++i) {
      const ShownSample sample = show_sample(*dataset, i, &chat_tokenizer);
      for (std::size_t at = 0; at < sample.tokens.size(); ++at)
        EXPECT_THAT(sample.labels[at], ::testing::AnyOf(no_target, sample.tokens[at]));
      texts.push_back(marked_text(sample));
    }
    return texts;
  }

  ChatTokenizer chat_tokenizer;
};

}  // namespace keel::testing
