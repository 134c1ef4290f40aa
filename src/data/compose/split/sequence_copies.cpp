#include "data/compose/split/sequence_copies.h"

#include <algorithm>

namespace keel {
namespace {

/// Shorter ones, such as a lone end token, are equal by chance.
constexpr std::int64_t shortest_copy = 4;

struct SeenSequence {
  std::int32_t source = 0;
  std::int32_t number = 0;
  std::int32_t tokens = 0;
};

std::int32_t sequence_at(const Place& place) { return static_cast<std::int32_t>(place.line - 1); }

std::size_t share_holding(const SplitCorpus& source, std::int32_t sequence) {
  return sequence < source.shares[0]->sequences.end ? 0 : sequence < source.shares[1]->sequences.end ? 1 : 2;
}

/// For each source, the sequences that are the first of their kind there, but lie in an earlier share of another.
std::vector<std::vector<std::int32_t>> seen_elsewhere(const std::vector<SplitCorpus>& sources) {
  std::vector<TableCursor<RecordDigest>> tables;
  tables.reserve(sources.size());
  for (const SplitCorpus& source : sources) tables.push_back(source.audit->digests(std::ssize(sources)));
  std::vector<std::vector<std::int32_t>> seen(sources.size());
  std::vector<std::pair<std::size_t, std::int32_t>> copies;
  const auto share_of_copy = [&](const auto& copy) { return share_holding(sources[copy.first], copy.second); };
  const auto settle = [&] {
    if (copies.empty()) return;
    const std::size_t earliest = share_of_copy(std::ranges::min(copies, {}, share_of_copy));
    for (const auto& copy : std::exchange(copies, {})) {
      if (share_of_copy(copy) > earliest) seen[copy.first].push_back(copy.second);
    }
  };
  std::uint64_t hash = 0;
  merge_tables(std::move(tables), [&](const RecordDigest& digest, std::size_t source) {
    if (std::exchange(hash, digest.hash) != digest.hash) settle();
    copies.emplace_back(source, sequence_at(digest.place));
  });
  settle();
  return seen;
}

void write_seen(const std::vector<SplitCorpus>& sources, File& file) {
  std::vector<std::vector<std::int32_t>> firsts = seen_elsewhere(sources);
  for (std::size_t i = 0; i < sources.size(); ++i) {
    const SplitCorpus& source = sources[i];
    std::ranges::sort(firsts[i]);
    std::vector<std::int32_t> numbers = firsts[i];
    source.audit->for_each(FindingKind::duplicate, [&](const Finding& copy) {
      const std::int32_t original = sequence_at(copy.original);
      if (share_holding(source, sequence_at(copy.place)) > share_holding(source, original) ||
          std::ranges::binary_search(firsts[i], original))
        numbers.push_back(sequence_at(copy.place));
    });
    std::ranges::sort(numbers);
    std::vector<SeenSequence> rows;
    const megatron::TokenFiles& files = source.shares[0]->corpus->files();
    for (const std::int32_t number : numbers) {
      if (number < 0 || number >= files.sequences()) continue;
      const auto tokens = static_cast<std::int32_t>(files.sequence(number).length);
      if (tokens >= shortest_copy) rows.push_back({static_cast<std::int32_t>(i), number, tokens});
    }
    files.require_unchanged();
    file.write(bytes_of_array(rows));
  }
}

}  // namespace

std::shared_ptr<const CachedIndex> skip_seen_sequences(const std::vector<SplitCorpus>& sources,
                                                       const fs::path& cache_folder) {
  Hasher key;
  for (const SplitCorpus& source : sources) {
    key.add_field(source.shares[0]->corpus->digest());
    for (const SourceShare* share : source.shares) key.add_field(share->sequences.end);
  }
  const auto build = [&](File& file) { write_seen(sources, file); };
  auto table = std::make_shared<const CachedIndex>(
      cache_folder, CachedIndex::Recipe{.kind = "leaks", .key = key.digest(), .build = build});
  for (const auto& [index, number, tokens] :
       table->array<SeenSequence>(0, table->bytes() / std::int64_t{sizeof(SeenSequence)})) {
    if (index < 0 || index >= std::ssize(sources)) throw table->damaged();
    SourceShare& share = *sources[index].shares[share_holding(sources[index], number)];
    std::vector<std::int32_t>& skipped = share.skipped.sequences;
    if (number < (skipped.empty() ? share.sequences.begin : skipped.back() + 1) || number >= share.sequences.end)
      throw table->damaged();
    skipped.push_back(number);
    share.skipped.tokens += tokens;
  }
  return table;
}

}  // namespace keel
