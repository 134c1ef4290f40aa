#pragma once

#include <string>
#include <vector>

#include "base/reporter.h"
#include "tokenizer/tokenizer.h"

namespace keel {

/// The flags of Megatron-LM's preprocess_data.py.
struct PreprocessOptions {
  std::vector<std::string> inputs;  ///< Files, folders or globs of records.
  std::string output_prefix;
  std::vector<std::string> json_keys{"text"};
  bool append_eod = false;
  int workers = 0;  ///< 0 for all cores.
};

/// `keel preprocess`: writes {output_prefix}_{key}_document.bin and .idx for each key.
void preprocess(const PreprocessOptions& options, const Tokenizer& tokenizer, Reporter& reporter);

}  // namespace keel
