#include "data/megatron/token_writer.h"

#include <unistd.h>

#include <array>

#include "data/compose/cached_index.h"

namespace keel::megatron {
namespace {

/// Megatron-LM's own threshold.
constexpr std::int64_t first_wide_vocabulary = 65'500;

void require_free(const std::string& prefix) {
  for (const std::string& path : {prefix + ".bin", prefix + ".idx"}) {
    std::error_code unknown;
    if (fs::exists(path, unknown)) throw bad_input("{} exists. Delete it, or choose another --output-prefix.", path);
  }
}

std::string make_room_for(const std::string& prefix) {
  require_free(prefix);
  make_folder(fs::absolute(prefix).parent_path());
  return prefix;
}

/// Passes `count` values that start at byte `offset` of the file to `take`, some at a time.
template <typename T, typename Take>
void read_back(const File& file, std::int64_t offset, std::int64_t count, const Take& take) {
  constexpr std::int64_t piece = 1 << 13;
  for (std::int64_t first = 0; first < count; first += piece) {
    std::vector<T> values(std::min(piece, count - first));
    file.read_at(offset + first * sizeof(T), values.data(), values.size() * sizeof(T));
    take(values);
  }
}

}  // namespace

// The partial names are fixed, so that a run clears away what a killed one left.
TokenWriter::TokenWriter(const std::string& prefix, std::int64_t vocabulary, fs::perms mode)
    : prefix_(make_room_for(prefix)),
      type_(vocabulary < first_wide_vocabulary ? IdType::u16 : IdType::i32),
      ids_(prefix + ".bin.partial", mode),
      index_(prefix + ".idx.partial", mode),
      ends_(prefix + ".documents.partial", mode) {
  index_.file().write(index_header(type_, 0, 0));
  ends_.file().write(bytes_of_array(std::array<std::int64_t, 1>{}));
}

void TokenWriter::add(const Documents& documents) {
  if (type_ == IdType::u16) {
    ids_.file().write(bytes_of_array(std::vector<std::uint16_t>(documents.ids.begin(), documents.ids.end())));
  } else {
    ids_.file().write(bytes_of_array(documents.ids));
  }
  index_.file().write(bytes_of_array(documents.lengths));
  std::vector<std::int64_t> ends = documents.ends;
  for (std::int64_t& end : ends) end += sequences_;
  ends_.file().write(bytes_of_array(ends));
  documents_ += std::ssize(ends);
  sequences_ += std::ssize(documents.lengths);
  tokens_ += std::ssize(documents.ids);
}

void TokenWriter::finish() {
  const std::int64_t id_bytes = type_ == IdType::u16 ? 2 : 4;
  std::int64_t offset = 0;
  read_back<std::int32_t>(index_.file(), index_header_bytes, sequences_, [&](const std::vector<std::int32_t>& lengths) {
    std::vector<std::int64_t> offsets(lengths.size());
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      offsets[i] = offset;
      offset += lengths[i] * id_bytes;
    }
    index_.file().write(bytes_of_array(offsets));
  });
  append_file(ends_.file(), index_.file());
  ::lseek(index_.file().descriptor(), 0, SEEK_SET);
  index_.file().write(index_header(type_, sequences_, documents_));
}

void TokenWriter::commit() {
  ids_.file().sync();
  index_.file().sync();
  // Another process may have been given the same prefix.
  require_free(prefix_);
  ids_.commit(prefix_ + ".bin");
  index_.commit(prefix_ + ".idx");
}

}  // namespace keel::megatron
