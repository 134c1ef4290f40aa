#pragma once

#include <algorithm>
#include <new>

#include "base/text.h"
#include "data/formats/block_reader.h"

namespace keel {

/// Runs `work` on a block of `file`. If memory runs out, it names the block's largest record, as no setting would help.
template <typename Work>
auto naming_large_record(const RecordBlock& block, const fs::path& file, const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    const Span& span = *std::ranges::max_element(block.spans, {}, [](const Span& one) { return one.end - one.begin; });
    const std::string problem = fmt::format(
        "out of memory while tokenising this record of {}. Divide or remove it if it is large, use fewer threads, or "
        "give keel more memory.",
        format_bytes(static_cast<std::int64_t>(span.end - span.begin)));
    throw Error(ExitStatus::does_not_fit, broken_record(file, span.place, problem).what());
  }
}

}  // namespace keel
