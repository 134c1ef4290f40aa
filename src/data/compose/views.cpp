#include "data/compose/views.h"

#include <algorithm>
#include <ranges>

#include "base/hash.h"
#include "base/random.h"
#include "base/text.h"
#include "data/batching/batch_order.h"
#include "data/compose/cached_index.h"
#include "data/compose/numpy_random.h"

namespace keel {
namespace {

class View final : public Dataset {
 public:
  View(std::vector<SharedDataset> parts, std::int64_t size, std::string rule, std::function<Pick(std::int64_t)> locate)
      : parts_(std::move(parts)), size_(size), rule_(std::move(rule)), locate_(std::move(locate)) {}

  std::int64_t size() const override { return size_; }
  SampleSize sample_size(std::int64_t index) const override { return ask(&Dataset::sample_size, index); }
  SampleSize quick_size(std::int64_t index) const override { return ask(&Dataset::quick_size, index); }
  Sample sample(std::int64_t index) const override {
    Sample found = ask(&Dataset::sample, index);
    if (found.history > 0 && locate_(index).lacks_history) found.history = 0;
    return found;
  }
  std::string origin(std::int64_t index) const override { return ask(&Dataset::origin, index); }
  std::string origin_of_token(std::int64_t index, std::int64_t position) const override {
    return ask(&Dataset::origin_of_token, index, position);
  }

  std::int64_t longest() const override {
    std::int64_t tokens = 0;
    for (const SharedDataset& part : parts_) tokens = std::max(tokens, part->longest());
    return tokens;
  }

  SideInputBounds side_input_bounds() const override {
    SideInputBounds bounds;
    for (const SharedDataset& part : parts_) bounds.cover(part->side_input_bounds());
    return bounds;
  }

  std::string fingerprint() const override {
    if (rule_.empty()) return parts_.front()->fingerprint();
    Hasher hasher;
    hasher.add_field(rule_);
    for (const SharedDataset& part : parts_) hasher.add_field(part->fingerprint());
    return hasher.digest();
  }

  std::vector<TokenId> stop_tokens() const override {
    std::vector<TokenId> tokens;
    for (const SharedDataset& part : parts_) std::ranges::copy(part->stop_tokens(), std::back_inserter(tokens));
    return tokens;
  }

 private:
  template <typename Answer, typename... More>
  Answer ask(Answer (Dataset::*question)(std::int64_t, More...) const, std::int64_t index, More... more) const {
    if (index < 0 || index >= size_) throw failure("the data has no sample {}.", index);
    const Pick pick = locate_(index);
    return std::invoke(question, *parts_[pick.part], pick.index, more...);
  }

  std::vector<SharedDataset> parts_;
  std::int64_t size_;
  std::string rule_;  ///< Empty if the view is just its one part.
  std::function<Pick(std::int64_t)> locate_;
};

/// The samples that a draw holds out. Its entry stays open, so that it is there for the run's other processes.
struct Draw {
  CachedIndex entry;
  std::vector<std::uint32_t> in_order;
  std::vector<std::uint32_t> ascending;
};

/// The samples in `range` of the whole, less those of the draw.
SharedDataset without(SharedDataset part, Range range, const std::string& rule,
                      const std::shared_ptr<const Draw>& table) {
  const std::span<const std::uint32_t> gaps{std::ranges::lower_bound(table->ascending, range.begin, std::less{}),
                                            std::ranges::lower_bound(table->ascending, range.end, std::less{})};
  const auto locate = [table, gaps, range](std::int64_t index) {
    // Gap g has gaps[g] - range.begin - g kept samples before it.
    const auto after = std::ranges::partition_point(
        gaps, [&](const std::uint32_t& gap) { return gap - range.begin - (&gap - gaps.data()) <= index; });
    return Pick{.index = index + (after - gaps.begin())};
  };
  return make_view({std::move(part)}, range.size() - std::ssize(gaps), fmt::format("rest {} {}", range.begin, rule),
                   locate);
}

}  // namespace

std::unique_ptr<Dataset> make_view(std::vector<SharedDataset> parts, std::int64_t size, const std::string& rule,
                                   std::function<Pick(std::int64_t)> locate) {
  return std::make_unique<View>(std::move(parts), size, rule, std::move(locate));
}

std::unique_ptr<Dataset> concatenate(std::vector<SharedDataset> parts) {
  std::vector<std::int64_t> starts{0};
  for (const SharedDataset& part : parts) starts.push_back(starts.back() + part->size());
  const std::string rule = parts.size() == 1 ? "" : "concatenation";
  return make_view(std::move(parts), starts.back(), rule, [starts](std::int64_t index) {
    const std::size_t part = std::ranges::upper_bound(starts, index) - starts.begin() - 1;
    return Pick{part, index - starts[part]};
  });
}

std::unique_ptr<Dataset> slice(SharedDataset whole, Range samples) {
  const std::string rule = samples.size() == whole->size() ? "" : fmt::format("{} to {}", samples.begin, samples.end);
  return make_view({std::move(whole)}, samples.size(), rule, [samples](std::int64_t index) {
    return Pick{.index = samples.begin + index, .lacks_history = index == 0};
  });
}

std::unique_ptr<Dataset> repeat(SharedDataset whole, std::int64_t size, std::optional<std::uint64_t> shuffle_key) {
  const std::int64_t pass = whole->size();
  const std::string rule = shuffle_key ? fmt::format("shuffled passes {}", *shuffle_key) : "passes";
  return make_view({std::move(whole)}, size, rule, [pass, shuffle_key](std::int64_t index) {
    std::int64_t position = index % pass;
    if (shuffle_key) shuffle_positions({&position, 1}, pass, subkey(*shuffle_key, index / pass));
    return Pick{.index = position};
  });
}

HeldOut hold_out(const std::vector<SharedDataset>& parts, std::int64_t count, std::uint64_t seed,
                 const fs::path& cache_folder) {
  const SharedDataset whole = concatenate(parts);
  if (whole->size() > std::int64_t{1} << 32) {
    throw bad_input("data.eval_size cannot draw from {} samples. Use data.split.", with_commas(whole->size()));
  }
  const auto build = [&](File& file) {
    std::vector<std::uint32_t> head = numpy_permutation(whole->size(), seed);
    head.resize(count);
    file.write(bytes_of_array(head));
    std::ranges::sort(head);
    file.write(bytes_of_array(head));
  };
  const std::string rule = fmt::format("draw {} of {} by {}", count, whole->size(), seed);
  const std::int64_t list_bytes = count * std::int64_t{sizeof(std::uint32_t)};
  CachedIndex entry(cache_folder, {.kind = "draw", .key = rule, .bytes = 2 * list_bytes, .build = build});
  std::vector<std::uint32_t> in_order = entry.array<std::uint32_t>(0, count);
  std::vector<std::uint32_t> ascending = entry.array<std::uint32_t>(list_bytes, count);
  const auto table = std::make_shared<const Draw>(std::move(entry), std::move(in_order), std::move(ascending));

  HeldOut held{.drawn = make_view({whole}, count, rule,
                                  [table](std::int64_t index) { return Pick{.index = table->in_order[index]}; })};
  Range range;
  for (const SharedDataset& part : parts) {
    range = {range.end, range.end + part->size()};
    held.rests.push_back(without(part, range, rule, table));
  }
  return held;
}

}  // namespace keel
