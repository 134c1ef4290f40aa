#include "data/file_format.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "data/text_stream.h"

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
    {"a gzip file", "\x1F\x8B", {}, unpack},
    {"a Zstandard file", "\x28\xB5\x2F\xFD", {}, unpack},
    {"an xz file", "\xFD\x37zXZ", {}, unpack},
    {"a bzip2 file", "BZh91AY&SY", {".bz2"}, unpack},
    {"a spreadsheet", "", {".xlsx", ".xls"}, convert},
    {"a zip archive", "PK\x03\x04", {}, unpack},
    {"a tar archive", "", {".tar"}, unpack},
    {"a Parquet file", "PAR1\x15", {".parquet"}, convert},
    {"an Arrow file", "ARROW1\0"sv, {".arrow"}, convert},
    {"a CSV or TSV table", "", {".csv", ".tsv"}, convert},
    {"a NumPy array", "\x93NUMPY", {}, convert},
    {"a PDF document", "%PDF-", {}, "Extract its text first"},
    {"a Megatron .bin/.idx token file", "MMIDIDX", {".bin", ".idx"}, "Give the JSON Lines that it was made from"},
    {"UTF-32 text", "\xFF\xFE\0\0"sv, {}, "Save it as UTF-8"},
    {"UTF-32 text", "\0\0\xFE\xFF"sv, {}, "Save it as UTF-8"},
    // Last, so that a file's contents count for more than these names.
    {"a compressed file", "", {".gz", ".zst"}, unpack},
});

constexpr std::int64_t signature_bytes = 16;
constexpr std::size_t sniffed_bytes = 64 << 10;

void refuse_foreign(const fs::path& path, std::string_view extension) {
  std::error_code unknown;
  if (!fs::exists(path, unknown) && fs::exists(path.string() + ".idx", unknown)) {
    throw bad_input(
        "{} is the prefix of a Megatron .bin/.idx pair, which keel cannot read. Give the JSON Lines that it was made "
        "from.",
        path.string());
  }
  const File file = File::open(path);
  std::string head(std::min(file.size(), signature_bytes), '\0');
  file.read_at(0, head.data(), std::ssize(head));
  for (const ForeignFormat& format : foreign_formats) {
    const bool by_name = !extension.empty() && std::ranges::count(format.extensions, extension) > 0;
    if (by_name || (!format.signature.empty() && head.starts_with(format.signature))) {
      throw bad_input("{} is {}, which keel cannot read. {}.", path.string(), format.name, format.remedy);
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

FileFormat detect_format(const fs::path& file) {
  std::string extension = file.extension();
  for (char& c : extension) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  refuse_foreign(file, extension);
  if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson") return FileFormat::json_records;
  std::string head;
  TextStream(file).append_to(head, sniffed_bytes);
  return starts_with_record(head) ? FileFormat::json_records : FileFormat::plain_text;
}

}  // namespace keel
