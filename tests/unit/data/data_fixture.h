#pragma once

#include <atomic>

#include "data/dataset.h"
#include "data/dataset_options.h"
#include "support/fixtures.h"

namespace keel::testing {

constexpr TokenId begin_token = 256;
constexpr TokenId end_token = 257;
constexpr TokenId ab_token = 258;
constexpr TokenId mark_token = 259;

/// A token for each byte, and one merge: "ab". With `marks_start` it opens every text as SentencePiece does.
struct FakeTokenizer final : Tokenizer {
  std::vector<TokenId> encode(std::string_view text) const override { return encode_with_offsets(text).ids; }

  Encoding encode_with_offsets(std::string_view text) const override {
    if (before_encoding) before_encoding(text);
    encoded_bytes += std::ssize(text);
    Encoding encoding;
    if (marks_start) encoding = {{mark_token}, {0}};
    for (std::size_t at = 0; at < text.size(); ++at) {
      const bool merges = text[at] == 'a' && at + 1 < text.size() && text[at + 1] == 'b';
      encoding.ids.push_back(merges ? ab_token : static_cast<unsigned char>(text[at]));
      at += merges ? 1 : 0;
      encoding.ends.push_back(at + 1);
    }
    return encoding;
  }

  std::string decode(std::span<const TokenId> /*ids*/, bool /*skip_special*/) const override { return "?"; }
  const SpecialTokens& special_tokens() const override { return special; }
  std::string fingerprint() const override { return marks_start ? "marking" : "plain"; }

  SpecialTokens special{.end = end_token};
  bool marks_start = false;
  std::function<void(std::string_view)> before_encoding;
  mutable std::atomic<std::int64_t> encoded_bytes = 0;
};

using Ids = std::vector<TokenId>;

class DataTest : public ::testing::Test {
 protected:
  std::unique_ptr<Dataset> open(std::string_view contents, const std::string& name = "data.jsonl") {
    folder.write(name, contents);
    return open_path(name);
  }

  /// A file, folder or glob in the scratch folder, read as `source` says.
  std::unique_ptr<Dataset> open_path(const std::string& name) {
    reporter = {};
    source.path = folder.path() / name;
    return open_dataset(source, options, reporter);
  }

  std::string refusal(std::string_view contents, const std::string& name = "data.jsonl") {
    return error_of([&] { open(contents, name); });
  }

  static Ids all_tokens(const Dataset& dataset) {
    Ids tokens;
    for (std::int64_t i = 0; i < dataset.size(); ++i) {
      const Sample sample = dataset.sample(i);
      tokens.insert(tokens.end(), sample.tokens.begin(), sample.tokens.end());
    }
    return tokens;
  }

  ScratchFolder folder;
  FakeTokenizer tokenizer;
  RecordingReporter reporter;
  DataSource source;
  DatasetOptions options{.seq_length = 16,
                         .vocabulary = 300,
                         .tokenizer = [this]() -> const Tokenizer& { return tokenizer; },
                         .cache_folder = folder.path() / "cache"};
};

}  // namespace keel::testing
