#include "data/compose/split/regrouping.h"

#include <algorithm>

#include "base/random.h"
#include "data/audit/spill.h"
#include "data/compose/split/excerpts.h"
#include "data/compose/split/record_pieces.h"

// A table is empty if nothing changes. Otherwise it holds the stretches of the samples that are divided, a SideRow for
// each sample of each side, a ShareTotals for each side and source, and a Trailer.
namespace keel {
namespace {

/// A piece that goes wherever its leader goes: the first copy of its record, or the start of that if it is divided.
struct Follower {
  std::int64_t sample = 0;
  Range tokens;
  Range leader;  ///< Samples.

  auto key() const { return std::tuple(sample, tokens.begin); }
};

struct SideRow {
  std::int64_t sample = 0;  ///< In its source.
  std::int64_t first_stretch = 0;
  std::int32_t stretches = 0;  ///< None if the sample is whole.
  std::int32_t lacks_history = 0;
};

struct ShareTotals {
  std::int64_t rows = 0;
  std::uint64_t digest = 0;
};

struct Trailer {
  std::int64_t stretches = 0;
  std::int64_t lost_tokens = 0;
};

/// Rows that are gathered on disk, in order.
class RowSpool {
 public:
  explicit RowSpool(const fs::path& scratch) : draft_(draft_entry(scratch)) {}

  template <typename Row>
  void add(const Row& row) {
    buffer_ += bytes_of_rows(&row);
    if (buffer_.size() >= 1 << 18) draft_.file().write(std::exchange(buffer_, {}));
  }

  void copy_to(File& file) {
    append_file(draft_.file(), file);
    file.write(buffer_);
  }

 private:
  DraftFile draft_;
  std::string buffer_;
};

/// Takes the samples in order, and writes down what each side gets of them.
class SideWriter {
 public:
  SideWriter(const std::vector<SharedDataset>& sources, const std::vector<Side>& sides, const fs::path& scratch)
      : sources_(sources),
        sides_(sides),
        stretches_(scratch),
        rows_{RowSpool(scratch), RowSpool(scratch), RowSpool(scratch)} {
    totals_.fill(std::vector<ShareTotals>(sources.size()));
  }

  /// In the order of their keys.
  void move(const Follower& piece, Side side) {
    settle_before(piece.sample);
    if (side == Side::none) trailer_.lost_tokens += piece.tokens.size();
    if (side == sides_[sample_]) return;
    give(sides_[sample_], {reached_, piece.tokens.begin});
    give(side, piece.tokens);
    reached_ = piece.tokens.end;
  }

  void finish(File& file) {
    settle_before(std::ssize(sides_));
    stretches_.copy_to(file);
    for (RowSpool& rows : rows_) rows.copy_to(file);
    for (const std::vector<ShareTotals>& totals : totals_) file.write(bytes_of_array(totals));
    file.write(bytes_of_rows(&trailer_));
  }

 private:
  void give(Side side, Range tokens) {
    if (side == Side::none || tokens.empty()) return;
    std::vector<Range>& kept = kept_[static_cast<std::size_t>(side)];
    if (kept.empty() || kept.back().end != tokens.begin) kept.push_back(tokens);
    kept.back().end = tokens.end;
  }

  void settle_before(std::int64_t end) {
    for (; sample_ < end; ++sample_, ++index_) {
      for (; index_ == sources_[source_]->size(); ++source_) index_ = 0;
      const std::int64_t length = sources_[source_]->sample_size(index_).tokens;
      give(sides_[sample_], {std::exchange(reached_, 0), length});
      for (std::size_t side = 0; side < side_count; ++side) add_row(side, length);
    }
  }

  void add_row(std::size_t side, std::int64_t length) {
    std::vector<Range> kept = std::exchange(kept_[side], {});
    const bool continues = std::exchange(has_last_end_[side], !kept.empty() && kept.back().end == length);
    if (kept.empty()) return;
    if (kept.front().size() == length) kept.clear();
    rows_[side].add(SideRow{index_, trailer_.stretches, static_cast<std::int32_t>(kept.size()), continues ? 0 : 1});
    ShareTotals& totals = totals_[side][source_];
    ++totals.rows;
    totals.digest = subkey(totals.digest, index_);
    for (const Range& stretch : kept) {
      stretches_.add(stretch);
      totals.digest = subkey(subkey(totals.digest, stretch.begin), stretch.end);
    }
    trailer_.stretches += std::ssize(kept);
  }

  const std::vector<SharedDataset>& sources_;
  const std::vector<Side>& sides_;
  RowSpool stretches_;
  std::array<RowSpool, side_count> rows_;
  std::array<std::vector<ShareTotals>, side_count> totals_;
  Trailer trailer_;
  // The sample that is being dealt out.
  std::int64_t sample_ = 0;
  std::size_t source_ = 0;
  std::int64_t index_ = 0;  // in that source
  std::int64_t reached_ = 0;
  std::array<std::vector<Range>, side_count> kept_;
  std::array<bool, side_count> has_last_end_{};  // of the sample before
};

/// Marks the samples that hold more than followers. Returns whether `sides` parts any follower from its leader.
bool find_followers(const std::vector<SharedDataset>& sources, const std::vector<Side>& sides, const fs::path& scratch,
                    std::vector<bool>& leads, ExternalSorter<Follower>& followers) {
  bool parts_copies = false;
  std::optional<RecordPiece> first;
  Range leader;
  Side side = Side::none;
  for_each_piece(sources, scratch, [&](const RecordPiece& piece) {
    if (!first || first->digest != piece.digest) {
      first = piece;
      leader = {piece.sample, piece.sample};
      side = sides[piece.sample];
    } else if (piece.record != first->record || first->is_divided != 0) {
      parts_copies = parts_copies || side != sides[piece.sample];
      followers.add({piece.sample, piece.tokens, leader});
      return;
    }
    leads[piece.sample] = true;
    leader.end = piece.sample + 1;
    if (side != sides[piece.sample]) side = Side::none;
  });
  return parts_copies;
}

/// Applies the rule to the samples that lead, as if the others were not there.
std::vector<Side> sides_of_leaders(std::vector<std::int64_t> counts, const std::vector<bool>& leads,
                                   const SplitRule& rule) {
  auto start = leads.begin();
  for (std::int64_t& count : counts) {
    const auto end = start + count;
    count = std::count(std::exchange(start, end), end, true);
  }
  std::vector<Side> sides = rule.sides(counts);
  std::size_t unplaced = sides.size();
  sides.resize(leads.size());
  for (std::size_t sample = leads.size(); sample-- > 0;) sides[sample] = leads[sample] ? sides[--unplaced] : Side::none;
  return sides;
}

void write_sides(const std::vector<SharedDataset>& sources, const SplitRule& rule, File& file) {
  const fs::path& scratch = file.path();
  std::vector<std::int64_t> counts(sources.size());
  std::ranges::transform(sources, counts.begin(), &Dataset::size);
  std::vector<Side> sides = rule.sides(counts);
  std::vector<bool> leads(sides.size());
  ExternalSorter<Follower> followers(scratch);
  if (!find_followers(sources, sides, scratch, leads, followers)) return;

  sides = std::vector<Side>();
  sides = sides_of_leaders(counts, leads, rule);
  SideWriter writer(sources, sides, scratch);
  Range leader;
  Side side = Side::none;
  followers.drain([&](const Follower& piece) {
    // A long record has many followers in a row.
    if (piece.leader.begin != leader.begin || piece.leader.end != leader.end) {
      leader = piece.leader;
      const auto own = std::span(sides).subspan(leader.begin, leader.size());
      side = std::ranges::count(own, own.front()) == leader.size() ? own.front() : Side::none;
    }
    writer.move(piece, side);
  });
  writer.finish(file);
}

SharedDataset open_side(const SharedDataset& source, const std::shared_ptr<const CachedIndex>& table,
                        std::int64_t offset, const ShareTotals& totals) {
  const auto row_at = [table, offset](std::int64_t index) {
    return table->array<SideRow>(offset + index * std::int64_t{sizeof(SideRow)}, 1).front();
  };
  const auto locate = [row_at](std::int64_t index) {
    const SideRow row = row_at(index);
    return Pick{.index = row.sample, .lacks_history = row.lacks_history != 0};
  };
  return excerpts(make_view({source}, totals.rows, fmt::format("regrouped {}", totals.digest), locate),
                  [table, row_at](std::int64_t index) {
                    const SideRow row = row_at(index);
                    if (row.stretches == 0) return std::vector<Range>();
                    return table->array<Range>(row.first_stretch * std::int64_t{sizeof(Range)}, row.stretches);
                  });
}

}  // namespace

Regrouping regroup(const std::vector<SharedDataset>& sources, const SplitRule& rule, const fs::path& cache_folder) {
  Hasher key;
  key.add_field(rule.name);
  for (const SharedDataset& source : sources) key.add_field(records_fingerprint(*source));
  const auto build = [&](File& file) { write_sides(sources, rule, file); };
  const auto table = std::make_shared<const CachedIndex>(
      cache_folder, CachedIndex::Recipe{.kind = "sides", .key = key.digest(), .build = build});
  if (table->bytes() == 0) return {table};

  const std::int64_t trailer_offset = table->bytes() - std::int64_t{sizeof(Trailer)};
  const Trailer trailer = table->array<Trailer>(trailer_offset, 1).front();
  const auto shares = static_cast<std::int64_t>(side_count * sources.size());
  const auto totals = table->array<ShareTotals>(trailer_offset - shares * std::int64_t{sizeof(ShareTotals)}, shares);
  Regrouping regrouping{.table = table, .lost_tokens = trailer.lost_tokens};
  std::int64_t offset = trailer.stretches * std::int64_t{sizeof(Range)};
  for (std::size_t share = 0; share < totals.size(); ++share) {
    regrouping.shares[share / sources.size()].push_back(
        open_side(sources[share % sources.size()], table, offset, totals[share]));
    offset += totals[share].rows * std::int64_t{sizeof(SideRow)};
  }
  return regrouping;
}

}  // namespace keel
