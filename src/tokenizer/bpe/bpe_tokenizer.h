#pragma once

#include <memory>
#include <string>

#include "tokenizer/tokenizer.h"
#include "tokenizer/tokenizer_config.h"

namespace keel::tokenizer {

std::unique_ptr<Tokenizer> load_tokenizer_json(const fs::path& file, const TokenizerConfig& config,
                                               const std::string& fingerprint);

/// Loads a folder's vocab.json and merges.txt.
std::unique_ptr<Tokenizer> load_vocab_and_merges(const fs::path& folder, const TokenizerConfig& config,
                                                 const std::string& fingerprint);

}  // namespace keel::tokenizer
