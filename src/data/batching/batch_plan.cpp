#include "data/batching/batch_plan.h"

#include <algorithm>
#include <cmath>
#include <queue>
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
/// An amount, and the group that has it.
using Load = std::pair<std::int64_t, std::size_t>;
/// Least first.
using Ranking = std::set<Load>;

// These bound the time spent on improving a split, which is good enough within 1/200 of the mean.
constexpr std::int64_t tolerance_divisor = 200;
constexpr int further_deals = 16;
constexpr int partners_tried = 16;
constexpr std::size_t swaps_per_group = 4;

void sort_largest_first(Group& items) {
  const auto before = [](const Item& a, const Item& b) {
    return a.tokens != b.tokens ? a.tokens > b.tokens : a.slot < b.slot;
  };
  if (!std::is_sorted(items.begin(), items.end(), before)) std::sort(items.begin(), items.end(), before);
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
void deal_again(std::vector<Group>& groups, std::vector<Load>& loads, std::uint64_t key) {
  Group taken;
  taken.reserve(loads.size());
  for (auto& [load, index] : loads) {
    Group& group = groups[index];
    std::swap(group.back(), group[subkey(key, index) % group.size()]);
    taken.push_back(group.back());
    group.pop_back();
    load -= taken.back().work;
  }
  sort_largest_first(taken);
  std::sort(loads.begin(), loads.end());
  for (std::size_t i = 0; i < loads.size(); ++i) {
    groups[loads[i].second].push_back(taken[i]);
    loads[i].first += taken[i].work;
  }
}

/// Gives each item to the lightest group, and returns the groups' loads.
std::vector<Load> deal(const Group& items, std::vector<Group>& groups, bool equal_numbers) {
  std::vector<Load> loads(groups.size());
  for (std::size_t group = 0; group < groups.size(); ++group) loads[group].second = group;
  std::priority_queue open(std::greater<>(), loads);
  for (const Item& item : items) {
    const std::size_t lightest = open.top().second;
    open.pop();
    groups[lightest].push_back(item);
    loads[lightest].first += item.work;
    if (!equal_numbers || groups[lightest].size() * groups.size() < items.size()) open.push(loads[lightest]);
  }
  return loads;
}

/// Deals the items, which come largest first, then evens the groups by swaps.
std::vector<Group> split_evenly(const Group& items, std::size_t count, bool equal_numbers = false) {
  if (count == 1) return {items};
  std::vector<Group> groups(count);
  for (Group& group : groups) group.reserve((items.size() + count - 1) / count);
  // Nothing can improve on taking turns. Packed samples are all of one length.
  if (items.size() <= count || items.front().tokens == items.back().tokens) {
    for (std::size_t i = 0; i < items.size(); ++i) groups[i % count].push_back(items[i]);
    return groups;
  }
  std::vector<Load> loads = deal(items, groups, equal_numbers);
  std::int64_t total = 0;
  for (const Load& load : loads) total += load.first;
  const std::int64_t mean = total / static_cast<std::int64_t>(count);
  const auto is_even = [&](const Load& heaviest) { return heaviest.first <= mean + mean / tolerance_divisor; };
  for (int round = 0; round < further_deals && !is_even(std::ranges::max(loads)); ++round)
    deal_again(groups, loads, round);
  if (is_even(std::ranges::max(loads))) return groups;
  Ranking ranking(loads.begin(), loads.end());
  for (std::size_t swaps = 0; swaps < swaps_per_group * count; ++swaps) {
    if (is_even(*ranking.rbegin()) || !relieve_heaviest(groups, ranking)) break;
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

/// No fewer groups than pack_tightly() makes, which starts one only if each earlier one lacks room for an item.
std::size_t most_packed_groups(const Group& items, std::int64_t capacity) {
  std::int64_t before = 0;
  std::size_t groups = 0;
  for (const Item& item : items) {
    const std::int64_t too_full = std::max<std::int64_t>(capacity - item.tokens + 1, item.tokens);
    if (before >= static_cast<std::int64_t>(groups) * too_full) ++groups;
    before += item.tokens;
  }
  return groups;
}

std::size_t count_micro_batches(const std::vector<Group>& shares, std::int64_t capacity) {
  std::size_t count = 1;
  for (const Group& share : shares) {
    if (most_packed_groups(share, capacity) > count) count = std::max(count, pack_tightly(share, capacity).size());
  }
  return count;
}

/// A stream's memory stays on one rank, so nothing is balanced. Windows are all about as long anyway.
void deal_streams(const SizedBatch& batch, const BatchLayout& layout, std::int64_t data_rank, BatchPlan& plan) {
  const std::int64_t per_rank = *layout.streams_per_rank;
  const std::int64_t per_micro_batch = std::max<std::int64_t>(1, layout.micro_batch_tokens / batch.longest);
  plan.own.resize(divide_up(std::clamp<std::int64_t>(plan.samples, 1, per_rank), per_micro_batch));
  for (std::int64_t slot = 0; slot < plan.samples; ++slot) {
    plan.rank_of[slot] = static_cast<std::int32_t>(slot / per_rank);
    if (slot / per_rank == data_rank)
      plan.own[slot % per_rank / per_micro_batch].push_back({batch.samples[slot], slot, batch.sizes[slot]});
  }
}

void deal_by_work(const SizedBatch& batch, const BatchLayout& layout, std::int64_t data_rank, BatchPlan& plan) {
  Group items;
  items.reserve(batch.sizes.size());
  for (const SampleSize& size : batch.sizes) {
    const std::int64_t work = size.tokens + std::llround(layout.attention_weight * size.tokens * size.tokens);
    items.push_back({.work = work, .tokens = size.tokens, .slot = static_cast<std::uint32_t>(items.size())});
  }
  sort_largest_first(items);
  std::vector<Group> shares = share_out(items, layout, /*equal_numbers=*/false);
  std::size_t count = count_micro_batches(shares, layout.micro_batch_tokens);
  if (layout.most_micro_batches && std::cmp_greater(count, *layout.most_micro_batches)) {
    shares = share_out(items, layout, /*equal_numbers=*/true);
    count = count_micro_batches(shares, layout.micro_batch_tokens);
  }
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    for (const Item& item : shares[rank]) plan.rank_of[item.slot] = static_cast<std::int32_t>(rank);
  }
  items = std::move(shares[data_rank]);
  shares.clear();
  plan.own.reserve(count);
  for (Group& group : micro_batches(items, count, layout.micro_batch_tokens)) {
    std::sort(group.begin(), group.end(), [](const Item& a, const Item& b) { return a.slot < b.slot; });
    MicroBatchPlan& micro_batch = plan.own.emplace_back();
    micro_batch.reserve(group.size());
    for (const Item& item : std::exchange(group, {}))
      micro_batch.push_back({batch.samples[item.slot], item.slot, batch.sizes[item.slot]});
  }
}

}  // namespace

SizedBatch size_batch(const Dataset& dataset, std::vector<std::int64_t> samples, const BatchLayout& layout) {
  SizedBatch batch{.samples = std::move(samples), .longest = dataset.longest()};
  batch.sizes.reserve(batch.samples.size());
  for (const std::int64_t index : batch.samples) {
    const SampleSize size = batch.sizes.emplace_back(dataset.quick_size(index));
    if (size.tokens > layout.micro_batch_tokens) {
      throw failure("{}: a sample of {} tokens does not fit a micro-batch of {}.", dataset.origin(index), size.tokens,
                    layout.micro_batch_tokens);
    }
  }
  return batch;
}

BatchPlan plan_batch(SizedBatch batch, const BatchLayout& layout, std::int64_t data_rank) {
  BatchPlan plan{.rank_of = std::vector<std::int32_t>(batch.samples.size()),
                 .rank_tokens = std::vector<std::int64_t>(layout.data_ranks),
                 .samples = std::ssize(batch.samples)};
  (layout.streams_per_rank ? deal_streams : deal_by_work)(batch, layout, data_rank, plan);
  plan.sizes = std::move(batch.sizes);
  for (std::size_t slot = 0; slot < plan.sizes.size(); ++slot) {
    const SampleSize size = plan.sizes[slot];
    plan.rank_tokens.at(plan.rank_of[slot]) += size.tokens;
    plan.tokens += size.tokens;
    plan.targets += std::max(size.targets, 0);
    plan.has_uncounted = plan.has_uncounted || size.targets == uncounted_targets;
  }
  return plan;
}

void BatchPlan::leave_out(std::int64_t slot) {
  const SampleSize size = std::exchange(sizes.at(slot), {});
  --samples;
  tokens -= size.tokens;
  targets -= std::max(size.targets, 0);
  rank_tokens[rank_of[slot]] -= size.tokens;
  for (MicroBatchPlan& micro_batch : own)
    std::erase_if(micro_batch, [&](const PlannedSample& sample) { return sample.slot == slot; });
}

}  // namespace keel
