#pragma once

#include <span>

#include "base/files.h"
#include "data/document.h"

namespace keel {

/// Finds and loads the documents' side inputs, on several threads, and gives each its tokens. A document with a bad one
/// gets its `side_input_fault`. Records of token ids have no `tokenizer`.
void place_side_inputs(std::span<Document> documents, std::span<const fs::path> data_files,
                       const DatasetOptions& options, const Tokenizer* tokenizer);

/// A digest of all that shapes those findings and tokens, apart from the files themselves.
std::string fingerprint_of(const SideInputReaders& readers, std::span<const fs::path> data_files);

}  // namespace keel
