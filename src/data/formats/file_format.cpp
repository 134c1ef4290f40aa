#include "data/formats/file_format.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "config/scalars.h"
#include "data/formats/text_stream.h"

namespace keel {
namespace {

using namespace std::string_view_literals;

struct ForeignFormat {
  std::string_view name;
  std::string_view signature;
  std::array<std::string_view, 2> extensions;
  std::string_view remedy;
};

constexpr std::string_view unpack = "Unpack it first";
constexpr std::string_view convert = "Convert it to JSON Lines";
constexpr auto foreign_formats = std::to_array<ForeignFormat>({
    {"a file that was compressed twice", "\x1F\x8B", {}, unpack},
    {"a file that was compressed twice", "\x28\xB5\x2F\xFD", {}, unpack},
    {"an xz file", "\xFD\x37zXZ", {".xz"}, unpack},
    {"a bzip2 file", "BZh91AY&SY", {".bz2"}, unpack},
    {"a spreadsheet", "", {".xlsx", ".xls"}, convert},
    {"a zip archive", "PK\x03\x04", {".zip"}, unpack},
    {"a tar archive", "", {".tar", ".tgz"}, unpack},
    {"a NumPy array", "\x93NUMPY", {}, convert},
    {"a PDF document", "%PDF-", {}, "Extract its text first"},
    {"a Megatron .bin/.idx token file", "MMIDIDX", {".bin", ".idx"}, "Give its prefix alone, as a source of its own"},
    {"a Git LFS pointer", "version https://git-lfs", {}, "Fetch the file itself with `git lfs pull`"},
    {"UTF-32 text", "\xFF\xFE\0\0"sv, {}, "Save it as UTF-8"},
    {"UTF-32 text", "\0\0\xFE\xFF"sv, {}, "Save it as UTF-8"},
    {"an LZ4 file", "\x04\x22\x4D\x18", {".lz4"}, unpack},
});

constexpr std::size_t signature_bytes = 32;
constexpr std::size_t sniffed_bytes = 64 << 10;

std::string unpacked_extension(const fs::path& file) {
  const fs::path name = lower_case(file.filename());
  const bool is_packed = name.extension() == ".gz" || name.extension() == ".zst" || name.extension() == ".zstd";
  return (is_packed ? name.stem() : name).extension();
}

void refuse_foreign(const fs::path& path, std::string_view extension, std::string_view head) {
  for (const ForeignFormat& format : foreign_formats) {
    const bool by_name = !extension.empty() && std::ranges::count(format.extensions, extension) > 0;
    if (by_name || (!format.signature.empty() && head.starts_with(format.signature))) {
      throw bad_input("{} is {}, which keel cannot read as records or text. {}.", path.string(), format.name,
                      format.remedy);
    }
  }
}

/// Whether the text starts as an object or an array of objects does: [{"key":
bool starts_with_record(std::string_view text) {
  const auto take = [&](char wanted) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
    if (!text.starts_with(wanted)) return false;
    text.remove_prefix(1);
    return true;
  };
  take('[');
  if (!take('{') || !take('"')) return false;
  text.remove_prefix(std::min(text.find_first_of("\"\n"), text.size()));
  return take('"') && take(':');
}

}  // namespace

void refuse_by_name(const fs::path& file) { refuse_foreign(file, unpacked_extension(file), ""); }

FileFormat detect_format(const fs::path& file, bool lines_are_records) {
  const std::string extension = unpacked_extension(file);
  ByteStream bytes(file);
  std::string head;
  bytes.append_to(head, signature_bytes);
  refuse_foreign(file, extension, head);

  const bool is_parquet = head.starts_with("PAR1\x15");
  const bool is_arrow = head.starts_with("ARROW1\0"sv) || head.starts_with("\xFF\xFF\xFF\xFF");
  if (is_parquet || is_arrow || extension == ".parquet" || extension == ".arrow") {
    if (bytes.is_packed()) throw bad_input("{} is a compressed Parquet or Arrow file. {}.", file.string(), unpack);
    return is_arrow || (!is_parquet && extension == ".arrow") ? FileFormat::arrow : FileFormat::parquet;
  }
  if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson") return FileFormat::json_records;
  head.clear();
  TextStream(file).append_to(head, sniffed_bytes);
  if (starts_with_record(head)) return FileFormat::json_records;
  if (extension == ".csv") return FileFormat::csv;
  if (extension == ".tsv") return FileFormat::tsv;
  return lines_are_records ? FileFormat::text_lines : FileFormat::plain_text;
}

}  // namespace keel
