#include "data/formats/source_reader.h"

#include <algorithm>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <utility>

#include "base/parallel.h"
#include "data/formats/record_draw.h"

namespace keel {
namespace {

/// The blocks of one file after another, up to the most records wanted.
class FileChain {
 public:
  FileChain(std::span<const fs::path> files, const ReadingOptions& options)
      : files_(files),
        ranges_(options.ranges),
        lines_are_records_(options.lines_are_records),
        records_left_(options.max_records.value_or(std::numeric_limits<std::int64_t>::max())) {}

  std::optional<RecordBlock> next() {
    if (first_left_out_ || is_abandoned_) return std::nullopt;
    std::optional<RecordBlock> block = next_whole();
    if (!block) return std::nullopt;
    for (Span& span : block->spans) span.place.file = static_cast<std::int64_t>(file_);
    if (std::ssize(block->spans) > records_left_) {
      first_left_out_ = block->spans[records_left_].place;
      block->spans.resize(records_left_);
    }
    if (!block->is_plain_text || block->ends_file) records_left_ -= std::ssize(block->spans);
    return block->spans.empty() ? std::nullopt : std::move(block);
  }

  std::size_t file() const { return file_; }
  std::optional<Place> first_left_out() const { return first_left_out_; }
  void abandon() { is_abandoned_ = true; }

 private:
  std::optional<RecordBlock> next_whole() {
    for (; file_ < files_.size(); ++file_, reader_.reset(), records_seen_ = 0) {
      // A reader that has thrown is not asked again.
      if (std::exchange(has_thrown_, false)) continue;
      std::optional<RecordBlock> block;
      std::string fault = complaint_of([&] {
        if (!reader_) reader_ = open_blocks(files_[file_], detect_format(files_[file_], lines_are_records_));
        block = next_in_range();
      });
      has_thrown_ = !fault.empty();
      if (has_thrown_) return RecordBlock{.spans = {{.fault = std::move(fault)}}};
      if (block) return block;
    }
    return std::nullopt;
  }

  std::optional<RecordBlock> next_in_range() {
    const RecordRange range = ranges_.empty() ? RecordRange() : ranges_[file_];
    while (records_seen_ < range.end) {
      std::optional<RecordBlock> block = reader_->next();
      if (!block) break;
      std::vector<Span>& spans = block->spans;
      const std::int64_t first = std::exchange(records_seen_, records_seen_ + std::ssize(spans));
      if (records_seen_ <= range.begin) continue;
      spans.resize(std::min(records_seen_, range.end) - first);
      spans.erase(spans.begin(), spans.begin() + std::max<std::int64_t>(range.begin - first, 0));
      return block;
    }
    return std::nullopt;
  }

  std::span<const fs::path> files_;
  std::span<const RecordRange> ranges_;
  bool lines_are_records_;
  std::int64_t records_left_;
  std::size_t file_ = 0;
  std::int64_t records_seen_ = 0;  ///< In this file.
  std::unique_ptr<BlockReader> reader_;
  bool has_thrown_ = false;
  bool is_abandoned_ = false;
  std::optional<Place> first_left_out_;
};

/// A FileChain with the options' draw applied.
class DrawnChain {
 public:
  DrawnChain(std::span<const fs::path> files, const ReadingOptions& options)
      : files_(files), options_(options), chain_(std::in_place, files, options) {
    if (!options.draw) return;
    std::int64_t records = 0;
    for (FileChain all(files, options); const auto block = all.next();) records += std::ssize(block->spans);
    draw_.emplace(records, *options.draw, options.seed);
  }

  std::optional<RecordBlock> next() {
    while (true) {
      std::optional<RecordBlock> block = chain_->next();
      if (!draw_ || (!block && !draw_->start_next_pass())) return block;
      if (!block) {
        chain_.emplace(files_, options_);
        continue;
      }
      draw_->thin_out(*block);
      if (!block->spans.empty()) return block;
    }
  }

  std::size_t file() const { return chain_->file(); }
  std::optional<Place> first_left_out() const { return chain_->first_left_out(); }
  void abandon() {
    chain_->abandon();
    draw_.reset();
  }

 private:
  std::span<const fs::path> files_;
  const ReadingOptions& options_;
  std::optional<FileChain> chain_;
  std::optional<RecordDraw> draw_;
};

}  // namespace

std::optional<Place> read_in_order(std::span<const fs::path> files, const ReadingOptions& options,
                                   const std::function<InOrder(const RecordBlock&, std::size_t file)>& parse) {
  DrawnChain chain(files, options);
  std::mutex reading;
  std::int64_t blocks_read = 0;
  std::mutex consuming;
  std::condition_variable turn_changed;
  std::int64_t turn = 0;
  bool stopped = false;

  const int threads = std::max(options.threads, 1);
  parallel_for_each(threads, threads, [&](std::int64_t, int) {
    for (bool more = true; more;) {
      std::optional<RecordBlock> block;
      InOrder finish;
      std::exception_ptr error;
      std::unique_lock read_lock(reading);
      const std::int64_t ticket = blocks_read++;
      try {
        block = chain.next();
        const std::size_t file = chain.file();
        read_lock.unlock();
        if (block) finish = parse(*block, file);
      } catch (...) {
        error = std::current_exception();
        if (!read_lock) read_lock.lock();
        chain.abandon();
        read_lock.unlock();
      }

      std::unique_lock lock(consuming);
      turn_changed.wait(lock, [&] { return stopped || turn == ticket; });
      if (stopped) return;
      // The others wake once the lock is free, and find `stopped` still set if this turn throws.
      stopped = true;
      ++turn;
      turn_changed.notify_all();
      if (error) std::rethrow_exception(error);
      more = block && finish();
      stopped = !more;
    }
  });
  return chain.first_left_out();
}

}  // namespace keel
