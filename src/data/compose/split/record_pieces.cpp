#include "data/compose/split/record_pieces.h"

#include "data/cache/token_cache.h"
#include "data/foreign_samples.h"

namespace keel {
namespace {

/// A record, or a stretch of a sample. In the order of their places, each record is followed by its stretches.
struct Placed {
  static constexpr std::int64_t no_sample = -1;

  Place place;
  RecordPiece piece;

  auto key() const { return std::tuple(place.file, place.line, place.record, piece.sample, piece.tokens.begin); }
};

class PieceSorter {
 public:
  explicit PieceSorter(const fs::path& scratch) : scratch_(scratch), pieces_(scratch) {}

  void add(const Dataset& source) {
    if (const auto* cache = dynamic_cast<const TokenCache*>(&source)) {
      add_records(*cache);
    } else {
      add_samples(source);
    }
    samples_ += source.size();
  }

  void drain(const std::function<void(const RecordPiece&)>& visit) { pieces_.drain(visit); }

 private:
  void add_samples(const Dataset& source) {
    for (std::int64_t index = 0; index < source.size(); ++index) {
      const Sample sample = source.sample(index);
      Hasher hasher;
      add_sample_to(hasher, sample);
      for (const SideInput& input : sample.side_inputs) hasher.add_field(input.path);
      pieces_.add({hash64(hasher.digest()), ++records_, samples_ + index, {0, std::ssize(sample.tokens)}});
    }
  }

  void add_records(const TokenCache& cache) {
    ExternalSorter<Placed> by_place(scratch_);
    for (auto records = cache.records(); const std::optional<CacheRecord> record = records.next();) {
      by_place.add(
          {record->place,
           {.digest = record->digest, .sample = Placed::no_sample, .is_divided = record->documents > 1 ? 1 : 0}});
    }
    for (std::int64_t index = 0; index < cache.size(); ++index) {
      const std::vector<CacheMark> marks = cache.marks(index);
      for (std::size_t i = 0; i < marks.size(); ++i) {
        const std::int64_t end = i + 1 < marks.size() ? marks[i + 1].position : cache.sample_size(index).tokens;
        by_place.add({marks[i].place, {.sample = samples_ + index, .tokens = {marks[i].position, end}}});
      }
    }
    RecordPiece open;
    std::optional<Place> place;
    by_place.drain([&](const Placed& next) {
      // The lines of plain text have a mark each.
      if (next.piece.sample == open.sample && next.piece.tokens.begin == open.tokens.end && !open.tokens.empty()) {
        open.tokens.end = next.piece.tokens.end;
        return;
      }
      if (!open.tokens.empty()) pieces_.add(open);
      if (next.piece.sample != Placed::no_sample) {
        open.sample = next.piece.sample;
        open.tokens = next.piece.tokens;
        return;
      }
      const bool was_read_before = place && bytes_of_rows(&*place) == bytes_of_rows(&next.place);
      place = next.place;
      open = next.piece;
      open.record = ++records_;
      if (was_read_before) open.is_divided = 1;
    });
    if (!open.tokens.empty()) pieces_.add(open);
  }

  fs::path scratch_;
  ExternalSorter<RecordPiece> pieces_;
  std::int64_t records_ = 0;
  std::int64_t samples_ = 0;
};

}  // namespace

void for_each_piece(const std::vector<SharedDataset>& sources, const fs::path& scratch,
                    const std::function<void(const RecordPiece&)>& visit) {
  PieceSorter sorter(scratch);
  for (const SharedDataset& source : sources) sorter.add(*source);
  sorter.drain(visit);
}

std::string records_fingerprint(const Dataset& source) {
  const auto* cache = dynamic_cast<const TokenCache*>(&source);
  return fmt::format("{} {}", source.fingerprint(), cache != nullptr ? cache->header().records_digest : 0);
}

bool may_hide_copies(const Dataset& source) {
  const auto* cache = dynamic_cast<const TokenCache*>(&source);
  return cache == nullptr || cache->header().divided_records > 0;
}

}  // namespace keel
