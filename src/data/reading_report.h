#pragma once

#include <span>
#include <string_view>

#include "data/cache/token_cache.h"
#include "data/chat/chat_template.h"
#include "data/dataset_options.h"

namespace keel {

struct ReadSource {
  std::string_view name;
  std::span<const fs::path> files;
  const CacheHeader& header;
  const ChatTemplate* chat_template;  ///< Null if it holds no conversation.
};

/// Says what a source gave, and which settings had no effect on it.
void report_reading(const ReadSource& source, const DatasetOptions& options, Reporter& reporter);

}  // namespace keel
