#include "data/megatron/token_files.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>

#include "base/text.h"
#include "data/audit/spill.h"
#include "data/compose/cached_index.h"

namespace keel::megatron {
namespace {

static_assert(std::endian::native == std::endian::little, "the files are little-endian, and are read as they lie");

constexpr std::string_view magic("MMIDIDX\0\0", 9);
constexpr std::int64_t format_version = 1;

template <typename T>
T unaligned(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// Calls `work` with a zero of the ids' type, which must be an integer.
template <typename Work>
std::int64_t with_id_type(IdType type, const Work& work) {
  switch (type) {
    case IdType::u8:
      return work(std::uint8_t{});
    case IdType::i8:
      return work(std::int8_t{});
    case IdType::i16:
      return work(std::int16_t{});
    case IdType::u16:
      return work(std::uint16_t{});
    case IdType::i32:
      return work(std::int32_t{});
    default:
      return work(std::int64_t{});
  }
}

bool is_file(const std::string& path) {
  std::error_code unknown;
  return fs::is_regular_file(path, unknown);
}

}  // namespace

std::string index_header(IdType type, std::int64_t sequences, std::int64_t documents) {
  return std::string(magic)
      .append(bytes_of_array(std::array{format_version}))
      .append(1, static_cast<char>(type))
      .append(bytes_of_array(std::array{sequences, documents + 1}));
}

std::optional<std::string> find_prefix(const std::string& path) {
  const auto is_prefix = [](const std::string& name) { return is_file(name + ".idx") && is_file(name + ".bin"); };
  if (is_prefix(path)) return path;
  const bool names_one_file = path.ends_with(".idx") || path.ends_with(".bin");
  std::string prefix = names_one_file ? path.substr(0, path.size() - 4) : path;
  if (is_prefix(prefix)) return prefix;
  std::error_code unknown;
  if (!names_one_file && fs::exists(path, unknown)) return std::nullopt;
  for (const auto& [present, missing] : {std::pair{".idx", ".bin"}, {".bin", ".idx"}}) {
    if (!is_file(prefix + present)) continue;
    throw bad_input("{0}{1} has no {0}{2} beside it. Megatron data needs both files; `keel preprocess` writes them.",
                    prefix, present, missing);
  }
  if (is_prefix(path + "_text_document")) {
    throw bad_input("{0} does not exist. For the Megatron data there, give {0}_text_document.", path);
  }
  return std::nullopt;
}

TokenFiles::TokenFiles(std::string prefix, std::int64_t vocabulary)
    : prefix_(std::move(prefix)),
      vocabulary_(vocabulary),
      index_(File::open(index_path())),
      ids_(File::open(ids_path())) {
  read_header();
}

template <typename T>
T TokenFiles::index_value(std::int64_t offset) const {
  return index_.array_at<T>(offset, 1).front();
}

void TokenFiles::require_unchanged() const {
  index_.require_unchanged();
  ids_.require_unchanged();
}

Error TokenFiles::broken_index(std::string_view problem) const {
  require_unchanged();
  return bad_input("{} {}. Copy it again, or write it anew with `keel preprocess`.", index_path(), problem);
}

void TokenFiles::read_header() {
  const auto size = static_cast<std::uint64_t>(index_.size());
  const std::string bytes(bytes_of_array(index_.array_at<char>(0, std::min(index_.size(), index_header_bytes))));
  if (bytes.starts_with("TNTIDX")) throw broken_index("is in Megatron's old `lazy` or `cached` format, not `mmap`");
  if (bytes.starts_with("version https://git-lfs")) throw broken_index("is a Git LFS pointer, not the index itself");
  if (!bytes.starts_with(magic)) throw broken_index("is not a Megatron index: it does not start with MMIDIDX");
  if (std::ssize(bytes) < index_header_bytes) throw broken_index("is truncated inside its header");
  if (const auto version = index_value<std::int64_t>(9); version != format_version) {
    throw broken_index(fmt::format("has format version {}, but only {} is known", version, format_version));
  }
  type_ = index_value<IdType>(17);
  if (type_ == IdType::f32 || type_ == IdType::f64) throw broken_index("describes floating-point numbers, not ids");
  if (type_ < IdType::u8 || type_ > IdType::u16) {
    throw broken_index(fmt::format("has the unknown dtype code {}", static_cast<int>(type_)));
  }
  id_bytes_ = with_id_type(type_, [](auto zero) { return sizeof zero; });

  const auto sequences = index_value<std::uint64_t>(18);
  const auto bounds = index_value<std::uint64_t>(26);
  const auto wrong_size = [&](std::string_view verdict) {
    return broken_index(fmt::format("is {}: its {} bytes do not fit a header of {} sequences and {} document bounds",
                                    verdict, with_commas(index_.size()), sequences, bounds));
  };
  // The first two comparisons keep the sum from overflowing.
  const std::uint64_t needed = index_header_bytes + 12 * sequences + 8 * bounds;
  if (sequences > size || bounds > size || needed > size) throw wrong_size("truncated");
  if (sequences == 0) throw bad_input("{} lists no sequence. Give data that holds some text.", index_path());
  if (needed + sequences == size) throw broken_index("is multimodal, but keel reads only text from it");
  if (needed < size) throw wrong_size("too long");
  if (sequences > std::numeric_limits<std::int32_t>::max()) {
    throw bad_input("{} lists more sequences than Megatron's limit of 2^31. Divide it, and list the parts.",
                    index_path());
  }
  sequences_ = static_cast<std::int64_t>(sequences);
  document_bounds_ = static_cast<std::int64_t>(bounds);
}

std::vector<Sequence> TokenFiles::entries(Range numbers) const {
  const auto lengths = index_.array_at<std::int32_t>(index_header_bytes + 4 * numbers.begin, numbers.size());
  const auto offsets =
      index_.array_at<std::int64_t>(index_header_bytes + 4 * sequences_ + 8 * numbers.begin, numbers.size());
  std::vector<Sequence> found(numbers.size());
  for (std::int64_t i = 0; i < numbers.size(); ++i) check(found[i] = {offsets[i], lengths[i]}, numbers.begin + i);
  return found;
}

void TokenFiles::check(const Sequence& entry, std::int64_t number) const {
  if (entry.length < 0 || entry.offset < 0 || (entry.offset & (id_bytes_ - 1)) != 0) {
    throw broken_index(fmt::format("is damaged: sequence {} has {} tokens of {} each at byte {}", number, entry.length,
                                   counted(id_bytes_, "byte"), entry.offset));
  }
  if (entry.offset > file_bytes() - entry.length * id_bytes_) {
    require_unchanged();
    throw bad_input(
        "{} is truncated, or does not belong to {}: it has {}, but sequence {} has {} from byte {}. Copy both files "
        "again.",
        ids_path(), index_path(), counted(file_bytes(), "byte"), number, counted(entry.length * id_bytes_, "byte"),
        with_commas(entry.offset));
  }
}

void TokenFiles::read(std::int64_t number, std::int64_t first, std::span<TokenId> ids) const {
  const auto stored = ids_.array_at<char>(sequence(number).offset + first * id_bytes_, std::ssize(ids) * id_bytes_);
  const char* bytes = stored.data();
  const std::int64_t valid = decode(bytes, ids);
  if (valid == std::ssize(ids)) return;
  require_unchanged();
  throw bad_input("{}: sequence {} {}", ids_path(), number,
                  describe_foreign_id(bytes + valid * id_bytes_, first + valid));
}

std::string TokenFiles::describe_foreign_id(const char* bytes, std::int64_t token) const {
  const std::int64_t id = with_id_type(type_, [&](auto zero) { return unaligned<decltype(zero)>(bytes); });
  return fmt::format(
      "has id {} as its token {}, outside the model's vocabulary of {} ids. Use data that was tokenised for this "
      "model.",
      id, token, vocabulary_);
}

std::int64_t TokenFiles::decode(const char* bytes, std::span<TokenId> ids) const {
  return with_id_type(type_, [bytes, ids, vocabulary = vocabulary_](auto zero) {
    using Id = decltype(zero);
    const auto id_at = [bytes](std::size_t i) { return unaligned<Id>(bytes + i * sizeof(Id)); };
    const auto is_known = [vocabulary](std::int64_t id) { return id >= 0 && id < vocabulary; };
    // With no early exit this loop is vectorised.
    Id least = 0;
    Id most = 0;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const Id id = id_at(i);
      least = std::min(least, id);
      most = std::max(most, id);
      ids[i] = static_cast<TokenId>(+id);
    }
    if (is_known(least) && is_known(most)) return std::ssize(ids);
    std::ptrdiff_t valid = 0;
    while (valid < std::ssize(ids) && is_known(id_at(valid))) ++valid;
    return valid;
  });
}

void TokenFiles::check_documents() const {
  std::int64_t previous = 0;
  TableCursor<std::int64_t> table(index_, index_header_bytes + 12 * sequences_, document_bounds_);
  for (std::int64_t document = 0; const std::optional<std::int64_t> next = table.next(); ++document) {
    const std::int64_t first = *next;
    if (first < previous || first > sequences_) {
      throw broken_index(fmt::format("is damaged: document {} starts at sequence {}, not within {} to {}", document,
                                     first, previous, sequences_));
    }
    previous = first;
  }
}

}  // namespace keel::megatron
