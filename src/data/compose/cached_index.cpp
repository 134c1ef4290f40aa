#include "data/compose/cached_index.h"

#include <unistd.h>

#include <array>

#include "data/cache/cache_folder.h"

namespace keel {
namespace {

std::string header_of(std::int64_t bytes) {
  return std::string("keelindx").append(bytes_of_array(std::array{cached_index_version, bytes}));
}

std::string entry_name(const CachedIndex::Recipe& recipe) {
  Hasher key;
  key.add_field(cached_index_version).add_field(recipe.kind).add_field(recipe.key);
  return fmt::format("{}.{}", key.digest(), recipe.kind);
}

}  // namespace

std::optional<HeldFile> CachedIndex::open_complete(const fs::path& entry, const Recipe& recipe) {
  std::optional<File> found = open_entry(entry);
  if (!found) return std::nullopt;
  HeldFile file(std::move(*found));
  const std::int64_t bytes = file.size() - header_bytes;
  if (bytes < 0 || bytes != recipe.bytes.value_or(bytes) ||
      bytes_of_array(file.array_at<char>(0, header_bytes)) != header_of(bytes))
    return std::nullopt;
  return file;
}

HeldFile CachedIndex::find_or_build(const fs::path& entry, const Recipe& recipe) {
  if (auto file = open_complete(entry, recipe)) return std::move(*file);
  const BuildLock lock(entry);
  if (auto file = open_complete(entry, recipe)) return std::move(*file);
  DraftFile draft = draft_entry(entry);
  draft.file().write(header_of(0));
  recipe.build(draft.file());
  ::lseek(draft.file().descriptor(), 0, SEEK_SET);
  draft.file().write(header_of(draft.file().size() - header_bytes));
  draft.commit(entry);
  if (auto file = open_complete(entry, recipe)) return std::move(*file);
  throw failure("{} does not read back. Set data.cache_dir to another folder.", entry.string());
}

CachedIndex::CachedIndex(const fs::path& folder, const Recipe& recipe)
    : file_(find_or_build(folder / entry_name(recipe), recipe)) {}

std::int64_t CachedIndex::bytes() const { return file_.size() - header_bytes; }

Error CachedIndex::damaged() const {
  return failure("the cached index {} is damaged. Delete that file, and keel will build it again.",
                 file_.path().string());
}

}  // namespace keel
