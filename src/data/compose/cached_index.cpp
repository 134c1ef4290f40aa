#include "data/compose/cached_index.h"

#include <unistd.h>

#include <array>
#include <chrono>
#include <thread>

namespace keel {
namespace {

constexpr std::int64_t header_bytes = 24;

std::string header_of(const CachedIndex::Recipe& recipe) {
  return std::string("keelindx").append(bytes_of_array(std::array{cached_index_version, recipe.bytes}));
}

bool is_complete(const fs::path& entry, const CachedIndex::Recipe& recipe) {
  std::error_code unknown;
  if (!fs::exists(entry, unknown)) return false;
  const File file = File::open(entry);
  if (file.size() != header_bytes + recipe.bytes) return false;
  std::string header(header_bytes, '\0');
  file.read_at(0, header.data(), header_bytes);
  return header == header_of(recipe);
}

void write_entry(const fs::path& entry, const CachedIndex::Recipe& recipe) {
  // Unique across machines too, since some shared file systems have no locks.
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  const fs::path partial = fmt::format("{}.{}-{:x}.partial", entry.string(), ::getpid(), now);
  try {
    File file = File::create(partial);
    file.write(header_of(recipe));
    recipe.build(file);
    file.sync();
    commit_rename(partial, entry);
  } catch (...) {
    ::unlink(partial.c_str());
    throw;
  }
}

MappedFile map_entry(const fs::path& entry, const CachedIndex::Recipe& recipe) {
  if (is_complete(entry, recipe)) return MappedFile(entry);
  make_folder(entry.parent_path());
  File lock = File::extend(fs::path(entry).replace_extension(".lock"));
  while (!lock.try_lock()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  if (!is_complete(entry, recipe)) write_entry(entry, recipe);
  if (!is_complete(entry, recipe)) {
    throw failure("{} does not read back. Set data.cache_dir to another folder.", entry.string());
  }
  return MappedFile(entry);
}

std::string entry_name(const CachedIndex::Recipe& recipe) {
  Hasher key;
  key.add_field(cached_index_version).add_field(recipe.kind).add_field(recipe.key);
  return fmt::format("{}.{}", key.digest(), recipe.kind);
}

}  // namespace

CachedIndex::CachedIndex(const fs::path& folder, const Recipe& recipe)
    : path_(folder / entry_name(recipe)), mapping_(map_entry(path_, recipe)) {}

std::string_view CachedIndex::contents() const { return mapping_.bytes().substr(header_bytes); }

Error CachedIndex::damaged() const {
  return failure("the cached index {} is damaged. Delete that file, and keel will build it again.", path_.string());
}

}  // namespace keel
