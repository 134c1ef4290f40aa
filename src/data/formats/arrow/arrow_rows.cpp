#include "data/formats/arrow/arrow_rows.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/util/utf8.h>
#include <parquet/arrow/reader.h>
#include <parquet/file_reader.h>
#include <simdjson.h>

#include <array>
#include <charconv>
#include <cmath>
#include <stdexcept>
#include <type_traits>

#include "data/formats/json_text.h"
#include "data/formats/strict_json.h"

namespace keel {
namespace {

constexpr std::int64_t batch_rows = 128;
constexpr std::int64_t column_buffer_bytes = 256 << 10;

void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return result.MoveValueUnsafe();
}

/// Writes the values of Arrow arrays as JSON.
class JsonWriter {
 public:
  JsonWriter() { parser_.number_as_string(true); }

  /// Unlike a struct's members, a row's columns are written even if they are null.
  void append_row(std::string& json, const arrow::RecordBatch& batch, std::int64_t at) {
    append_object(json, batch.schema()->fields(), batch.columns(), at, true);
  }

 private:
  template <typename Array>
  static void append_number(std::string& json, const arrow::Array& array, std::int64_t at) {
    const auto number = static_cast<const Array&>(array).Value(at);
    std::array<char, 32> digits{};
    const std::string_view text(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr);
    json += std::isfinite(number) ? text : "null";
    // A template prints 5.0 and 5 differently.
    if (std::is_floating_point_v<decltype(number)> && text.find_first_not_of("-0123456789") == std::string_view::npos)
      json += ".0";
  }

  /// Old writers store text as plain bytes. Bytes that are not text, such as a picture's, become an object.
  template <typename Array>
  void append_bytes(std::string& json, const arrow::Array& array, std::int64_t at, bool is_text, bool is_json) {
    const std::string_view bytes = static_cast<const Array&>(array).GetView(at);
    if (is_json && append_if_json(json, bytes)) return;
    if (is_text || arrow::util::ValidateUTF8(bytes)) {
      append_json_string(json, bytes);
    } else {
      json.append(R"({"bytes":)").append(std::to_string(bytes.size())) += '}';
    }
  }

  /// No writer checks every cell of a JSON column, and a broken one must not spill into the record around it.
  bool append_if_json(std::string& json, std::string_view text) {
    const auto is_valid = [&](std::string_view cell) {
      return parser_.parse(cell.data(), cell.size()).error() == simdjson::SUCCESS;
    };
    std::string rewritten;
    if (!is_valid(text)) {
      append_as_strict_json(rewritten, text);
      text = rewritten;
      if (!is_valid(text)) return false;
    }
    json += text;
    return true;
  }

  template <typename Array>
  void append_list(std::string& json, const arrow::Array& array, std::int64_t at) {
    const auto& lists = static_cast<const Array&>(array);
    const arrow::Array& items = *lists.values();
    const std::int64_t first = lists.value_offset(at);
    json += '[';
    for (std::int64_t i = 0, count = lists.value_length(at); i < count; ++i) {
      if (i > 0) json += ',';
      append_value(json, items, first + i);
    }
    json += ']';
  }

  void append_map(std::string& json, const arrow::MapArray& maps, std::int64_t at) {
    if (!arrow::is_string(maps.keys()->type_id())) return append_list<arrow::ListArray>(json, maps, at);
    json += '{';
    for (std::int64_t i = maps.value_offset(at); i < maps.value_offset(at + 1); ++i) {
      if (json.back() != '{') json += ',';
      append_value(json, *maps.keys(), i);
      append_value(json += ':', *maps.items(), i);
    }
    json += '}';
  }

  /// A struct has the keys of all rows, with null for those that this row lacks.
  void append_object(std::string& json, const arrow::FieldVector& fields, const arrow::ArrayVector& columns,
                     std::int64_t at, bool keeps_nulls) {
    json += '{';
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if (!keeps_nulls && columns[i]->IsNull(at)) continue;
      if (json.back() != '{') json += ',';
      append_json_string(json, fields[i]->name());
      append_value(json += ':', *columns[i], at);
    }
    json += '}';
  }

  void append_value(std::string& json, const arrow::Array& array, std::int64_t at, bool is_json = false) {
    using namespace arrow;
    if (array.IsNull(at)) {
      json += "null";
      return;
    }
    switch (const Type::type type = array.type_id()) {
        // clang-format off
      case Type::INT8: return append_number<Int8Array>(json, array, at);
      case Type::INT16: return append_number<Int16Array>(json, array, at);
      case Type::INT32: return append_number<Int32Array>(json, array, at);
      case Type::INT64: return append_number<Int64Array>(json, array, at);
      case Type::UINT8: return append_number<UInt8Array>(json, array, at);
      case Type::UINT16: return append_number<UInt16Array>(json, array, at);
      case Type::UINT32: return append_number<UInt32Array>(json, array, at);
      case Type::UINT64: return append_number<UInt64Array>(json, array, at);
      case Type::FLOAT: return append_number<FloatArray>(json, array, at);
      case Type::DOUBLE: return append_number<DoubleArray>(json, array, at);
      case Type::STRING: case Type::BINARY:
        return append_bytes<BinaryArray>(json, array, at, type == Type::STRING, is_json);
      case Type::LARGE_STRING: case Type::LARGE_BINARY:
        return append_bytes<LargeBinaryArray>(json, array, at, type == Type::LARGE_STRING, is_json);
      case Type::STRING_VIEW: case Type::BINARY_VIEW:
        return append_bytes<BinaryViewArray>(json, array, at, type == Type::STRING_VIEW, is_json);
      case Type::FIXED_SIZE_BINARY: return append_bytes<FixedSizeBinaryArray>(json, array, at, false, false);
      case Type::LIST: return append_list<ListArray>(json, array, at);
      case Type::LARGE_LIST: return append_list<LargeListArray>(json, array, at);
      case Type::FIXED_SIZE_LIST: return append_list<FixedSizeListArray>(json, array, at);
      case Type::MAP: return append_map(json, static_cast<const MapArray&>(array), at);
      // clang-format on
      case Type::EXTENSION: {
        const auto& extended = static_cast<const ExtensionArray&>(array);
        return append_value(json, *extended.storage(), at, extended.extension_type()->extension_name() == "arrow.json");
      }
      case Type::STRUCT:
        return append_object(json, array.type()->fields(), static_cast<const StructArray&>(array).fields(), at, false);
      case Type::DICTIONARY: {
        const auto& codes = static_cast<const DictionaryArray&>(array);
        return append_value(json, *codes.dictionary(), codes.GetValueIndex(at));
      }
      case Type::BOOL:
        json += static_cast<const BooleanArray&>(array).Value(at) ? "true" : "false";
        return;
      case Type::DECIMAL128:
        json += static_cast<const Decimal128Array&>(array).FormatValue(at);
        return;
      default:
        // Dates and the like can only be metadata. As an object, one is refused wherever text is wanted.
        append_json_string(json += R"({"type":)", array.type()->name());
        json += '}';
    }
  }

  simdjson::dom::parser parser_;
};

class FileRows final : public ArrowRows {
 public:
  FileRows(const char* path, bool is_parquet)
      : file_(checked(arrow::io::ReadableFile::Open(path, pool()))), size_(checked(file_->GetSize())) {
    arrow::util::InitializeUTF8();
    auto options = arrow::ipc::IpcReadOptions::Defaults();
    options.memory_pool = pool();
    options.use_threads = false;
    if (is_parquet) {
      open_parquet();
    } else if (checked(file_->Read(6))->ToString() == "ARROW1") {
      indexed_ = checked(arrow::ipc::RecordBatchFileReader::Open(file_, options));
    } else {
      check(file_->Seek(0));
      stream_ = checked(arrow::ipc::RecordBatchStreamReader::Open(file_, options));
    }
  }

  bool append_next(std::string& json) override {
    while (!batch_ || row_ == batch_->num_rows()) {
      if (ended_) return false;
      read_batch();
    }
    writer_.append_row(json, *batch_, row_++);
    ++rows_read_;
    return true;
  }

  std::int64_t count_rows() override {
    if (parquet_) return total_rows_;
    for (read_batch(); batch_; read_batch()) rows_read_ += batch_->num_rows();
    return rows_read_;
  }

  std::int64_t file_offset() const override {
    if (parquet_) return size_ / std::max<std::int64_t>(total_rows_, 1) * rows_read_;
    if (indexed_) return size_ / std::max(indexed_->num_record_batches(), 1) * batches_read_;
    return file_->Tell().ValueOr(0);
  }

 private:
  /// Arrow's own allocator would keep its memory for the rest of the run.
  static arrow::MemoryPool* pool() { return arrow::system_memory_pool(); }

  void open_parquet() {
    // By default whole row groups are read ahead, and one may be the whole file.
    parquet::ReaderProperties pages(pool());
    pages.enable_buffered_stream();
    pages.set_buffer_size(column_buffer_bytes);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batches(false);
    batches.set_pre_buffer(false);
    batches.set_arrow_extensions_enabled(true);  // For the JSON type in files that Arrow did not write.
    batches.set_batch_size(batch_rows);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(file_, pages));
    parquet_ = checked(builder.memory_pool(pool())->properties(batches)->Build());
    total_rows_ = parquet_->parquet_reader()->metadata()->num_rows();
    stream_ = checked(parquet_->GetRecordBatchReader());
  }

  void read_batch() {
    batch_.reset();
    row_ = 0;
    if (stream_) {
      check(stream_->ReadNext(&batch_));
    } else if (batches_read_ < indexed_->num_record_batches()) {
      batch_ = checked(indexed_->ReadRecordBatch(batches_read_++));
    }
    ended_ = !batch_;
    // The offsets in a damaged file may point anywhere.
    if (batch_) check(batch_->ValidateFull());
    if (ended_ && parquet_ && rows_read_ != total_rows_) throw std::runtime_error("rows are missing");
  }

  std::shared_ptr<arrow::io::ReadableFile> file_;
  std::int64_t size_;
  std::unique_ptr<parquet::arrow::FileReader> parquet_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;
  std::shared_ptr<arrow::RecordBatchReader> stream_;
  std::shared_ptr<arrow::RecordBatch> batch_;
  JsonWriter writer_;
  std::int64_t row_ = 0;
  std::int64_t rows_read_ = 0;
  std::int64_t total_rows_ = 0;
  int batches_read_ = 0;
  bool ended_ = false;
};

}  // namespace

ArrowRows* keel_open_arrow_rows_v2(const char* path, bool is_parquet) { return new FileRows(path, is_parquet); }

}  // namespace keel
