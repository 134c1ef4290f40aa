#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/io/held_file.h"
#include "base/numbers.h"
#include "tokenizer/tokenizer.h"

// Megatron-LM's pair of files: PREFIX.bin holds bare ids, and PREFIX.idx cuts them into sequences.
// docs/reference/megatron-data.md gives the layout.
namespace keel::megatron {

enum class IdType : std::uint8_t { u8 = 1, i8, i16, i32, i64, f64, f32, u16 };

constexpr std::int64_t index_header_bytes = 34;

std::string index_header(IdType type, std::int64_t sequences, std::int64_t documents);

/// The prefix, if `path` is one or names one of its two files. Half a pair is an error.
std::optional<std::string> find_prefix(const std::string& path);

struct Sequence {
  std::int64_t offset = 0;  ///< In bytes.
  std::int64_t length = 0;  ///< In tokens.
};

/// Both files, open. Opening checks the header; an entry or an id is checked whenever it is read.
class TokenFiles {
 public:
  TokenFiles(std::string prefix, std::int64_t vocabulary);

  const std::string& prefix() const { return prefix_; }
  std::string index_path() const { return prefix_ + ".idx"; }
  std::string ids_path() const { return prefix_ + ".bin"; }
  std::int64_t vocabulary() const { return vocabulary_; }
  std::int64_t sequences() const { return sequences_; }
  std::int64_t id_bytes() const { return id_bytes_; }
  std::int64_t file_bytes() const { return ids_.size(); }
  const HeldFile& index_file() const { return index_; }
  const HeldFile& ids_file() const { return ids_; }
  /// Call it before anything that was read is used.
  void require_unchanged() const;

  std::vector<Sequence> entries(Range numbers) const;
  Sequence sequence(std::int64_t number) const { return entries({number, number + 1}).front(); }
  /// Fills `ids` from a sequence, starting at its token `first`. They must lie within it.
  void read(std::int64_t number, std::int64_t first, std::span<TokenId> ids) const;
  /// What is wrong with a sequence whose token number `token`, at `bytes`, is outside the vocabulary.
  std::string describe_foreign_id(const char* bytes, std::int64_t token) const;
  /// Fills `ids` from bytes of the .bin file. Returns how many come before the first id outside the vocabulary.
  std::int64_t decode(const char* bytes, std::span<TokenId> ids) const;
  /// Reads the whole table of documents, which nothing else uses.
  void check_documents() const;

 private:
  void read_header();
  void check(const Sequence& entry, std::int64_t number) const;
  template <typename T>
  T index_value(std::int64_t offset) const;
  [[nodiscard]] Error broken_index(std::string_view problem) const;

  std::string prefix_;
  std::int64_t vocabulary_;
  HeldFile index_;
  HeldFile ids_;
  IdType type_ = IdType::u16;
  std::int64_t id_bytes_ = 0;
  std::int64_t sequences_ = 0;
  std::int64_t document_bounds_ = 0;
};

}  // namespace keel::megatron
