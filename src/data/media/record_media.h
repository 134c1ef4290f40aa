#pragma once

#include <span>

#include "base/files.h"
#include "data/document.h"

namespace keel {

/// In a record of token ids, turns the model's placeholder ids into markers: one for each medium, whether the record
/// has one id for it or one for each of its tokens.
void mark_placeholder_ids(Document& document, const MediaFormats& formats);

/// Finds and decodes the documents' media, on several threads. A document with a bad one gets its `media_fault`.
void inspect_media(std::span<Document> documents, std::span<const fs::path> data_files, const DatasetOptions& options);

/// A digest of all that shapes those findings and the media's tokens, apart from the media themselves.
std::string fingerprint_of(const MediaFormats& formats, std::span<const fs::path> data_files);

}  // namespace keel
