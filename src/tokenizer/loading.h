#pragma once

#include "base/files.h"
#include "tokenizer/tokenizer.h"

namespace keel {

/// Whether the folder holds tokenizer files.
bool has_tokenizer(const fs::path& folder);

/// Loads from a model folder, a tokenizer.json or a SentencePiece .model file.
std::unique_ptr<Tokenizer> load_tokenizer(const fs::path& path);

/// The files at `path` (a folder, or one tokenizer file) that an exported model needs for its tokenizer to load.
std::vector<fs::path> tokenizer_files(const fs::path& path);

}  // namespace keel
