#include "data/compose/split/division.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/random.h"
#include "base/text.h"
#include "data/compose/numpy_random.h"
#include "data/compose/split/record_pieces.h"
#include "data/compose/split/regrouping.h"
#include "data/compose/split/sequence_copies.h"

namespace keel {
namespace {

class Divider {
 public:
  Divider(Shares sources, const RunFile& run, const RunAudit& audit, const DatasetOptions& options, Reporter& reporter)
      : sources_(std::move(sources)), run_(run), audit_(audit), options_(options), reporter_(reporter) {
    for (const SourceShare& source : sources_) {
      if (source.records) records_.push_back(source.records);
    }
  }

  Division by_split(const DataSplit& split) {
    const std::array sides{&division_.train, &division_.eval, &division_.test};
    const auto cut = [&](const std::vector<std::int64_t>& counts) {
      std::vector<Side> all;
      for (const std::int64_t count : counts) {
        const std::array<Range, 3> ranges = split_ranges(count, split);
        for (std::size_t side = 0; side < side_count; ++side)
          all.insert(all.end(), ranges[side].size(), static_cast<Side>(side));
      }
      return all;
    };
    const auto regrouped = regroup_records("data.split", {fmt::format("split {}", bytes_of_array(split.shares)), cut});
    for (std::size_t next = 0; const SourceShare& source : sources_) {
      std::array<SourceShare, 3> shares = split_share(source, split);
      for (std::size_t side = 0; side < side_count; ++side) {
        if (source.records && !regrouped[side].empty()) shares[side].records = regrouped[side][next];
        sides[side]->push_back(std::move(shares[side]));
      }
      if (source.records) ++next;
    }
    thin_held_out_sequences();
    if (!holds_out_validation(run_.config.data)) division_.eval.clear();
    if (!holds_out_test(run_.config.data)) division_.test.clear();
    return std::move(division_);
  }

  Division by_draw(double size, std::uint64_t seed) {
    const std::string setting = run_.cite("data.eval_size");
    for (const SourceShare& source : sources_) {
      if (!source.corpus) continue;
      throw bad_input("{} cannot draw from {}, as Megatron data has no fixed samples. Use data.split instead.", setting,
                      source.path);
    }
    const std::int64_t total = count_samples(sources_, options_.seq_length);
    const double wanted = size < 1 ? std::ceil(size * static_cast<double>(total)) : std::floor(size);
    if (wanted >= static_cast<double>(total))
      throw bad_input("{} leaves nothing to train on, as the data has {}. Lower it.", setting,
                      counted(total, "sample"));
    const auto count = static_cast<std::int64_t>(wanted);
    HeldOut held = hold_out(records_, count, seed, options_.cache_folder);

    const auto draw = [&](const std::vector<std::int64_t>& counts) {
      const std::int64_t distinct = std::reduce(counts.begin(), counts.end());
      if (distinct < 2)
        throw bad_input(
            "{} has nothing to hold out, as all samples come from one record or its copies. Give more data.", setting);
      const std::vector<std::uint32_t> order = numpy_permutation(distinct, seed);
      const auto share =
          static_cast<std::int64_t>(std::ceil(wanted * static_cast<double>(distinct) / static_cast<double>(total)));
      std::vector all(distinct, Side::train);
      for (std::int64_t i = 0; i < (distinct == total ? count : std::min(share, distinct - 1)); ++i)
        all[order[i]] = Side::eval;
      return all;
    };
    const auto [rests, drawn, untested] =
        regroup_records("data.eval_size", {fmt::format("draw {} by {}", count, seed), draw});
    if (!rests.empty()) {
      // `eval.batches` takes the start, which should not be the first source's.
      const SharedDataset joined = concatenate(drawn);
      held = {repeat(joined, joined->size(), root_key(seed, RandomUse::shuffle)), rests};
    }
    for (std::size_t i = 0; i < sources_.size(); ++i) sources_[i].records = held.rests[i];
    division_.train = std::move(sources_);
    division_.eval = {{.records = held.drawn}};
    return std::move(division_);
  }

 private:
  /// Whether the audit found copies among the records, or among the Megatron sequences.
  bool has_copies(bool among_records) const {
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      const auto& findings = audit_.sources[i].findings;
      if ((sources_[i].records != nullptr) == among_records && findings && findings->count(FindingKind::duplicate) > 0)
        return true;
    }
    return audit_.overlaps && audit_.overlaps->count(FindingKind::duplicate) > 0;
  }

  std::array<std::vector<SharedDataset>, side_count> regroup_records(std::string_view setting, const SplitRule& rule) {
    const auto hides = [](const SharedDataset& source) { return may_hide_copies(*source); };
    if (records_.empty() || (!has_copies(true) && std::ranges::none_of(records_, hides))) return {};
    Regrouping regrouping = regroup(records_, rule, options_.cache_folder);
    division_.tables.push_back(regrouping.table);
    if (!regrouping.shares[0].empty())
      reporter_.note(fmt::format("{} keeps the copies of each record, and its samples, on one side", setting));
    if (regrouping.lost_tokens > 0) {
      reporter_.note(fmt::format("{} leaves out {} in copies of packed records that it cuts in two", setting,
                                 counted(regrouping.lost_tokens, "token")));
    }
    return std::move(regrouping.shares);
  }

  void thin_held_out_sequences() {
    std::vector<SplitCorpus> corpora;
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      if (sources_[i].corpus)
        corpora.push_back(
            {audit_.sources[i].findings.get(), {&division_.train[i], &division_.eval[i], &division_.test[i]}});
    }
    if (corpora.empty() || !has_copies(false)) return;
    division_.tables.push_back(skip_seen_sequences(corpora, options_.cache_folder));
    for (const SplitCorpus& corpus : corpora) {
      const auto& [train, eval, test] = corpus.shares;
      const std::int64_t skipped = std::ssize(eval->skipped.sequences) + std::ssize(test->skipped.sequences);
      if (skipped == 0) continue;
      reporter_.note(fmt::format("{}: data.split leaves out {} with a copy in an earlier share", train->path,
                                 counted(skipped, "held-out sequence")));
    }
  }

  Shares sources_;
  const RunFile& run_;
  const RunAudit& audit_;
  const DatasetOptions& options_;
  Reporter& reporter_;
  std::vector<SharedDataset> records_;
  Division division_;
};

}  // namespace

bool holds_out_validation(const DataConfig& data) {
  return data.eval_size || (data.split && data.split->shares[1] > 0);
}

bool holds_out_test(const DataConfig& data) { return data.split && data.split->shares[2] > 0; }

Division divide(Shares sources, const RunFile& run, const RunAudit& audit, const DatasetOptions& options,
                Reporter& reporter) {
  const DataConfig& data = run.config.data;
  if (!holds_out_validation(data) && !holds_out_test(data)) return {.train = std::move(sources)};
  Divider divider(std::move(sources), run, audit, options, reporter);
  return data.split ? divider.by_split(*data.split) : divider.by_draw(*data.eval_size, run.config.train.seed);
}

}  // namespace keel
