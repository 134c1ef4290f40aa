#include "data/megatron/token_writer.h"

#include <unistd.h>

#include <array>

#include "data/compose/cached_index.h"

namespace keel::megatron {
namespace {

/// Megatron-LM's own threshold.
constexpr std::int64_t first_wide_vocabulary = 65'500;

/// The temporary names are fixed, so that a run clears away what a killed one left. The lock makes that safe.
File claim(const std::string& prefix) {
  for (const std::string& path : {prefix + ".bin", prefix + ".idx"}) {
    std::error_code unknown;
    if (fs::exists(path, unknown)) throw bad_input("{} exists. Delete it, or choose another --output-prefix.", path);
  }
  make_folder(fs::absolute(prefix).parent_path());
  File lock = File::extend(prefix + ".bin.partial");
  if (!lock.try_lock()) {
    throw bad_input("another process is writing {}.bin. Let it finish, or choose another --output-prefix.", prefix);
  }
  return lock;
}

/// Passes `count` values that start at byte `offset` of the file to `take`, some at a time.
template <typename T, typename Take>
void read_back(const fs::path& path, std::int64_t offset, std::int64_t count, const Take& take) {
  constexpr std::int64_t piece = 1 << 13;
  const File file = File::open(path);
  for (std::int64_t first = 0; first < count; first += piece) {
    std::vector<T> values(std::min(piece, count - first));
    file.read_at(offset + first * sizeof(T), values.data(), values.size() * sizeof(T));
    take(values);
  }
}

}  // namespace

TokenWriter::TokenWriter(const std::string& prefix, std::int64_t vocabulary)
    : prefix_(prefix),
      type_(vocabulary < first_wide_vocabulary ? IdType::u16 : IdType::i32),
      lock_(claim(prefix)),
      ids_(File::create(lock_.path())),
      index_(File::create(prefix + ".idx.partial")),
      ends_(File::create(prefix + ".documents.partial")) {
  index_.write(index_header(type_, 0, 0));
  ends_.write(bytes_of_array(std::array<std::int64_t, 1>{}));
}

TokenWriter::~TokenWriter() {
  ::unlink(ends_.path().c_str());
  if (is_committed_) return;
  ::unlink(index_.path().c_str());
  ::unlink(ids_.path().c_str());
}

void TokenWriter::add(const Documents& documents) {
  if (type_ == IdType::u16) {
    ids_.write(bytes_of_array(std::vector<std::uint16_t>(documents.ids.begin(), documents.ids.end())));
  } else {
    ids_.write(bytes_of_array(documents.ids));
  }
  index_.write(bytes_of_array(documents.lengths));
  std::vector<std::int64_t> ends = documents.ends;
  for (std::int64_t& end : ends) end += sequences_;
  ends_.write(bytes_of_array(ends));
  documents_ += std::ssize(ends);
  sequences_ += std::ssize(documents.lengths);
  tokens_ += std::ssize(documents.ids);
}

void TokenWriter::finish() {
  const std::int64_t id_bytes = type_ == IdType::u16 ? 2 : 4;
  std::int64_t offset = 0;
  read_back<std::int32_t>(index_.path(), index_header_bytes, sequences_, [&](const std::vector<std::int32_t>& lengths) {
    std::vector<std::int64_t> offsets(lengths.size());
    for (std::size_t i = 0; i < lengths.size(); ++i) {
      offsets[i] = offset;
      offset += lengths[i] * id_bytes;
    }
    index_.write(bytes_of_array(offsets));
  });
  read_back<std::int64_t>(ends_.path(), 0, documents_ + 1,
                          [&](const std::vector<std::int64_t>& ends) { index_.write(bytes_of_array(ends)); });
  ::lseek(index_.descriptor(), 0, SEEK_SET);
  index_.write(index_header(type_, sequences_, documents_));
  index_.sync();
  ids_.sync();
}

void TokenWriter::commit() {
  commit_rename(ids_.path(), prefix_ + ".bin");
  commit_rename(index_.path(), prefix_ + ".idx");
  is_committed_ = true;
}

}  // namespace keel::megatron
