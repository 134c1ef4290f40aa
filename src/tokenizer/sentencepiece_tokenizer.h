#pragma once

#include <memory>
#include <string>

#include "tokenizer/tokenizer.h"
#include "tokenizer/tokenizer_config.h"

namespace keel::tokenizer {

/// Defined only in builds with KEEL_WITH_SENTENCEPIECE.
std::unique_ptr<Tokenizer> load_sentencepiece(const fs::path& file, const TokenizerConfig& config,
                                              const std::string& fingerprint);

}  // namespace keel::tokenizer
