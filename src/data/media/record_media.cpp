#include "data/media/record_media.h"

#include "base/hash.h"
#include "base/io/held_file.h"
#include "base/parallel.h"
#include "data/media/pixels.h"
#include "data/media/placeholders.h"

namespace keel {
namespace {

/// A source's blocks are read on all threads already. These few more serve one that is a single block.
constexpr int most_threads_for_a_block = 8;

std::vector<fs::path> folders_to_try(const MediumFormat& format, const fs::path& data_file) {
  if (format.folder) return {fs::absolute(*format.folder)};
  return {fs::absolute(data_file).parent_path(), fs::current_path()};
}

void inspect(Document& document, const fs::path& data_file, const MediaFormats& formats) {
  for (Medium& medium : document.media) {
    const MediumFormat& format = formats.at(medium.kind);
    const std::vector<fs::path> folders = folders_to_try(format, data_file);
    fs::path path = folders.front() / medium.path;
    for (const fs::path& folder : folders) {
      if (document.media_files.emplace_back(FileStamp::of(folder / medium.path)).size < 0) continue;
      path = folder / medium.path;
      break;
    }
    medium.path = path;
    const Decoded decoded = decode_medium(medium.path, medium.kind, format);
    if (!decoded.fault.empty()) {
      document.media_fault = decoded.fault;
      return;
    }
    medium.digest = hash64_of_file(path);
    document.decoding_bytes = std::max(document.decoding_bytes, decoded.working_bytes);
  }
}

}  // namespace

void mark_placeholder_ids(Document& document, const MediaFormats& formats) {
  for (const auto& [kind, format] : formats) {
    const std::int64_t files = std::ranges::count(document.media, kind, &Medium::kind);
    if (files == 0 || !format.token_id || std::ranges::count(document.tokens, marker_of(kind)) > 0) continue;
    const bool is_expanded = std::ranges::count(document.tokens, *format.token_id) == files * format.tokens;
    std::size_t kept = 0;
    for (std::int64_t i = 0, seen = 0; i < std::ssize(document.tokens); ++i) {
      const bool is_placeholder = document.tokens[i] == *format.token_id;
      if (is_placeholder && is_expanded && seen++ % format.tokens > 0) continue;
      document.tokens[kept] = is_placeholder ? marker_of(kind) : document.tokens[i];
      document.labels[kept++] = document.labels[i];
    }
    document.tokens.resize(kept);
    document.labels.resize(kept);
  }
}

void inspect_media(std::span<Document> documents, std::span<const fs::path> data_files, const DatasetOptions& options) {
  if (options.media.empty()) return;
  parallel_for_each(std::ssize(documents), std::min(options.threads, most_threads_for_a_block),
                    [&](std::int64_t index, int /*worker*/) {
                      Document& document = documents[index];
                      if (document.fault.empty() && document.media_fault.empty())
                        inspect(document, data_files[document.place.file], options.media);
                    });
}

std::string fingerprint_of(const MediaFormats& formats, std::span<const fs::path> data_files) {
  Hasher hasher;
  for (const auto& [kind, format] : formats) {
    hasher.add_field(format.tokens).add_field(format.frames).add_field(format.token_id.value_or(-1));
    hasher.add_field(format.most_pixels);
    for (const fs::path& file : data_files) {
      for (const fs::path& folder : folders_to_try(format, file)) hasher.add_field(folder.string());
    }
  }
  return hasher.digest();
}

}  // namespace keel
