#include "data/batch_plan.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/numbers.h"
#include "base/random.h"

namespace keel {
namespace {

/// A sample's cost. Work is a whole number, so that every rank adds it up to the same value.
struct Item {
  std::int64_t work = 0;
  std::int32_t tokens = 0;
  std::uint32_t slot = 0;
};

using Group = std::vector<Item>;
/// (amount, group), least first.
using Ranking = std::set<std::pair<std::int64_t, std::size_t>>;

// These bound the time spent on improving a split, which is good enough within 1/200 of the mean.
constexpr std::int64_t tolerance_divisor = 200;
constexpr int further_deals = 16;
constexpr int partners_tried = 16;
constexpr std::size_t swaps_per_group = 4;

void sort_largest_first(Group& items) {
  std::sort(items.begin(), items.end(),
            [](const Item& a, const Item& b) { return a.tokens != b.tokens ? a.tokens > b.tokens : a.slot < b.slot; });
}

void add_to(Ranking& ranking, Ranking::iterator entry, std::int64_t amount) {
  auto node = ranking.extract(entry);
  node.value().first += amount;
  ranking.insert(std::move(node));
}

/// Swaps the two items that best close a `gap` in work, and returns the work moved, which is 0 if none help.
std::int64_t swap_to_even(Group& heavy, Group& light, std::int64_t gap) {
  std::int64_t moved = 0;
  std::pair<Item*, Item*> best;
  for (Item& large : heavy) {
    for (Item& small : light) {
      const std::int64_t difference = large.work - small.work;
      if (std::abs(gap - 2 * difference) >= std::abs(gap - 2 * moved)) continue;
      moved = difference;
      best = {&large, &small};
    }
  }
  if (moved > 0) std::swap(*best.first, *best.second);
  return moved;
}

bool relieve_heaviest(std::vector<Group>& groups, Ranking& loads) {
  const auto heavy = std::prev(loads.end());
  auto light = loads.begin();
  for (int tried = 0; tried < partners_tried && light != heavy; ++tried, ++light) {
    const std::int64_t moved = swap_to_even(groups[heavy->second], groups[light->second], heavy->first - light->first);
    if (moved == 0) continue;
    add_to(loads, light, moved);
    add_to(loads, heavy, -moved);
    return true;
  }
  return false;
}

/// Takes one item at random from each group and deals them again, the largest to the lightest group. That never adds
/// to the heaviest load, and breaks up the pattern of the first deal, in which few single swaps help.
void deal_again(std::vector<Group>& groups, Ranking& loads, std::uint64_t key) {
  Group taken;
  std::vector<Ranking::value_type> rests;
  for (const auto& [load, index] : loads) {
    Group& group = groups[index];
    std::swap(group.back(), group[subkey(key, index) % group.size()]);
    taken.push_back(group.back());
    group.pop_back();
    rests.emplace_back(load - taken.back().work, index);
  }
  sort_largest_first(taken);
  std::sort(rests.begin(), rests.end());
  for (std::size_t i = 0; i < rests.size(); ++i) {
    groups[rests[i].second].push_back(taken[i]);
    rests[i].first += taken[i].work;
  }
  std::sort(rests.begin(), rests.end());
  loads = Ranking(rests.begin(), rests.end());
}

/// Deals the items, which come largest first, each to the lightest group, then evens the groups by swaps.
std::vector<Group> split_evenly(const Group& items, std::size_t count, bool equal_numbers = false) {
  if (count == 1) return {items};
  std::vector<Group> groups(count);
  Ranking loads;
  for (std::size_t group = 0; group < count; ++group) loads.emplace_hint(loads.end(), 0, group);
  std::int64_t total = 0;
  Ranking full;
  for (const Item& item : items) {
    Group& lightest = groups[loads.begin()->second];
    lightest.push_back(item);
    total += item.work;
    auto entry = loads.extract(loads.begin());
    entry.value().first += item.work;
    (equal_numbers && lightest.size() * count >= items.size() ? full : loads).insert(std::move(entry));
  }
  loads.merge(full);
  if (items.size() <= count) return groups;
  const std::int64_t mean = total / static_cast<std::int64_t>(count);
  const auto is_even = [&] { return loads.rbegin()->first <= mean + mean / tolerance_divisor; };
  for (int deal = 0; deal < further_deals && !is_even(); ++deal) deal_again(groups, loads, deal);
  for (std::size_t swaps = 0; swaps < swaps_per_group * count; ++swaps) {
    if (is_even() || !relieve_heaviest(groups, loads)) break;
  }
  return groups;
}

std::int64_t tokens_in(const Group& items) {
  std::int64_t tokens = 0;
  for (const Item& item : items) tokens += item.tokens;
  return tokens;
}

/// Puts the items, which come largest first, each in the fullest group that has room.
std::vector<Group> pack_tightly(const Group& items, std::int64_t capacity) {
  if (tokens_in(items) <= capacity) return {items};
  std::vector<Group> groups;
  Ranking room;
  for (const Item& item : items) {
    auto fit = room.lower_bound({item.tokens, 0});
    if (fit == room.end()) {
      fit = room.emplace(capacity, groups.size()).first;
      groups.emplace_back();
    }
    groups[fit->second].push_back(item);
    add_to(room, fit, -item.tokens);
  }
  return groups;
}

std::vector<Group> micro_batches(const Group& share, std::size_t count, std::int64_t capacity) {
  std::vector<Group> groups = split_evenly(share, count);
  if (std::ranges::any_of(groups, [&](const Group& group) { return tokens_in(group) > capacity; })) {
    groups = pack_tightly(share, capacity);
    groups.resize(count);
  }
  return groups;
}

/// Whether the groups that have any items hold about as many tokens as each other.
bool tokens_are_even(const std::vector<Group>& groups) {
  std::vector<std::int64_t> tokens;
  for (const Group& group : groups) {
    if (!group.empty()) tokens.push_back(tokens_in(group));
  }
  return tokens.empty() || 10 * std::ranges::max(tokens) <= 11 * std::ranges::min(tokens);
}

/// The ranks' shares, each largest first. Attention counts for less, or for nothing, if that evens the tokens.
std::vector<Group> share_out(Group items, const BatchLayout& layout, bool equal_numbers) {
  std::vector<Group> shares = split_evenly(items, layout.data_ranks, equal_numbers);
  for (const std::int64_t kept_halves : {1, 0}) {
    if (tokens_are_even(shares)) break;
    for (Item& item : items) item.work = item.tokens + (item.work - item.tokens) * kept_halves / 2;
    std::vector<Group> other = split_evenly(items, layout.data_ranks, equal_numbers);
    if (tokens_are_even(other)) shares = std::move(other);
  }
  std::ranges::for_each(shares, sort_largest_first);
  return shares;
}

std::size_t count_micro_batches(const std::vector<Group>& shares, std::int64_t capacity) {
  std::size_t count = 1;
  for (const Group& share : shares) count = std::max(count, pack_tightly(share, capacity).size());
  return count;
}

/// A stream's memory stays on one rank, so nothing is balanced. Windows are all about as long anyway.
std::vector<std::vector<MicroBatchPlan>> deal_streams(std::span<const std::int64_t> samples,
                                                      const std::vector<SampleSize>& sizes, const BatchLayout& layout,
                                                      std::int64_t longest) {
  const std::int64_t per_rank = *layout.streams_per_rank;
  const std::int64_t per_micro_batch = std::max<std::int64_t>(1, layout.micro_batch_tokens / longest);
  const std::int64_t count = divide_up(std::clamp<std::int64_t>(std::ssize(samples), 1, per_rank), per_micro_batch);
  std::vector ranks(layout.data_ranks, std::vector<MicroBatchPlan>(count));
  for (std::int64_t slot = 0; slot < std::ssize(samples); ++slot)
    ranks.at(slot / per_rank)[slot % per_rank / per_micro_batch].push_back({samples[slot], slot, sizes[slot]});
  return ranks;
}

}  // namespace

BatchPlan plan_batch(const Dataset& dataset, std::span<const std::int64_t> samples, const BatchLayout& layout) {
  BatchPlan plan;
  std::vector<SampleSize> sizes;
  Group items;
  sizes.reserve(samples.size());
  items.reserve(samples.size());
  for (const std::int64_t index : samples) {
    const SampleSize size = sizes.emplace_back(dataset.sample_size(index));
    if (size.tokens > layout.micro_batch_tokens) {
      throw failure("{}: a sample of {} tokens does not fit a micro-batch of {}.", dataset.origin(index), size.tokens,
                    layout.micro_batch_tokens);
    }
    const std::int64_t work = size.tokens + std::llround(layout.attention_weight * size.tokens * size.tokens);
    items.push_back({.work = work, .tokens = size.tokens, .slot = static_cast<std::uint32_t>(items.size())});
    plan.tokens += size.tokens;
    plan.targets += size.targets;
  }
  if (layout.streams_per_rank) {
    plan.ranks = deal_streams(samples, sizes, layout, dataset.longest());
    return plan;
  }
  sort_largest_first(items);

  std::vector<Group> shares = share_out(items, layout, /*equal_numbers=*/false);
  std::size_t count = count_micro_batches(shares, layout.micro_batch_tokens);
  if (layout.most_micro_batches && std::cmp_greater(count, *layout.most_micro_batches)) {
    shares = share_out(items, layout, /*equal_numbers=*/true);
    count = count_micro_batches(shares, layout.micro_batch_tokens);
  }
  items = Group();
  for (Group& share : shares) {
    std::vector<MicroBatchPlan>& rank = plan.ranks.emplace_back();
    rank.reserve(count);
    for (Group& group : micro_batches(std::exchange(share, {}), count, layout.micro_batch_tokens)) {
      std::sort(group.begin(), group.end(), [](const Item& a, const Item& b) { return a.slot < b.slot; });
      MicroBatchPlan& micro_batch = rank.emplace_back();
      micro_batch.reserve(group.size());
      for (const Item& item : std::exchange(group, {}))
        micro_batch.push_back({samples[item.slot], item.slot, sizes[item.slot]});
    }
  }
  return plan;
}

}  // namespace keel
