#pragma once

#include <functional>
#include <tuple>

#include "data/compose/views.h"

namespace keel {

/// The tokens that one record has in one sample.
struct RecordPiece {
  std::uint64_t digest = 0;  ///< Of the whole record.
  std::int64_t record = 0;   ///< Records and samples are numbered through all the sources.
  std::int64_t sample = 0;
  Range tokens;
  std::int64_t is_divided = 0;  ///< Whether the record gave several documents.

  auto key() const { return std::tuple(digest, record, sample, tokens.begin); }
};

/// Visits the pieces of all the sources, so that those of a record are followed by those of its copies. Of a source
/// that is no token cache, each sample counts as a record. It sorts on disk, beside `scratch`.
void for_each_piece(const std::vector<SharedDataset>& sources, const fs::path& scratch,
                    const std::function<void(const RecordPiece&)>& visit);

/// A digest of the source's samples, and of how they divide into records.
std::string records_fingerprint(const Dataset& source);

/// False only if each of the source's records is known to be one document, which the audit has compared with the rest.
bool may_hide_copies(const Dataset& source);

}  // namespace keel
