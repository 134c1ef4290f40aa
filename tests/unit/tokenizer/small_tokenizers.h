#pragma once

#include <memory>
#include <string>
#include <vector>

#include "support/fixtures.h"
#include "tokenizer/bpe/byte_alphabet.h"
#include "tokenizer/loading.h"
#include "tokenizer/tokenizer.h"

namespace keel::testing {

using Ids = std::vector<TokenId>;

// Ids count from 0 in this order.
inline const std::string letter_vocab = R"({"<unk>": 0, "<s>": 1, "</s>": 2, "▁": 3, "a": 4, "b": 5, "c": 6, " ": 7,
    "-": 8, "1": 9, "é": 10, "<0xC3>": 11, "<0xB1>": 12, "ab": 13, "▁a": 14, "▁ab": 15, "aa": 16, "a-": 17, "-b": 18,
    "--": 19, "11": 20, "b▁": 21, "abc": 22})";
inline const std::string letter_merges =
    R"([["b", "▁"], ["a", "b"], ["▁", "a"], ["▁", "ab"], ["a", "a"], ["-", "-"], ["a", "-"], ["-", "b"], ["1", "1"]])";

/// A tokenizer.json over a few letters. Both arguments are JSON members, each with a comma after it.
inline std::string letter_tokenizer(const std::string& components, const std::string& options = "") {
  return "{" + components + R"("model": {"type": "BPE", )" + options + R"("vocab": )" + letter_vocab +
         R"(, "merges": )" + letter_merges + "}}";
}

/// A vocabulary in which each byte is its own id, followed by the members in `more`.
inline std::string byte_vocab(const std::string& more = "") {
  std::string members;
  for (int byte = 0; byte < 256; ++byte) {
    const std::string escape = byte == '"' || byte == '\\' ? "\\" : "";
    members += (byte == 0 ? "\"" : ", \"") + escape + tokenizer::spell_byte(static_cast<char>(byte));
    members += "\": " + std::to_string(byte);
  }
  return "{" + members + more + "}";
}

/// Bytes with no merges, and the end token 256.
inline std::string byte_tokenizer(const std::string& components = "") {
  return "{" + components + R"("added_tokens": [{"id": 256, "content": "<|endoftext|>", "special": true}],
      "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"},
      "model": {"type": "BPE", "merges": [], "vocab": )" +
         byte_vocab() + "}}";
}

inline std::unique_ptr<Tokenizer> load_json(const std::string& json) {
  const ScratchFolder folder;
  return load_tokenizer(folder.write("tokenizer.json", json));
}

}  // namespace keel::testing
