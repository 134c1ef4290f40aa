#include "train/guards/trace.h"

#include <cmath>
#include <limits>
#include <map>
#include <ranges>
#include <sstream>

namespace keel {
namespace {

/// The rows at fault in the earliest pass that has any.
class Sightings {
 public:
  /// `turn` orders the passes as one process would make them.
  void add(int turn, const std::optional<Fault::Token>& token) {
    if (turn > turn_) return;
    if (turn < std::exchange(turn_, turn)) positions_.clear();
    if (!token) return;
    const auto entry = positions_.emplace(token->sample, token->position).first;
    entry->second = std::min(entry->second, token->position);
  }

  /// See Fault::tokens.
  void merge_over(const World& world) {
    const std::string merged = world.confer([&] { return as_text(positions_.size()); },
                                            [&](const std::vector<std::string>& texts) {
                                              for (const std::string& text : texts) add_text(text);
                                              return as_text(Fault::few_samples + 1);
                                            });
    if (world.is_first()) return;
    positions_.clear();
    add_text(merged);
  }

  std::optional<int> turn() const { return turn_ == never ? std::nullopt : std::optional(turn_); }

  std::vector<Fault::Token> tokens() const {
    std::vector<Fault::Token> all;
    all.reserve(positions_.size());
    for (const auto& [sample, position] : positions_) all.push_back({sample, position});
    return all;
  }

 private:
  static constexpr int never = std::numeric_limits<int>::max();

  std::string as_text(std::size_t samples) const {
    std::string text = std::to_string(turn_);
    for (const auto& [sample, position] : positions_ | std::views::take(samples))
      text += fmt::format(" {} {}", sample, position);
    return text;
  }

  void add_text(const std::string& text) {
    std::istringstream numbers(text);
    int turn = 0;
    numbers >> turn;
    add(turn, std::nullopt);
    for (Fault::Token token; numbers >> token.sample >> token.position;) add(turn, token);
  }

  int turn_ = never;
  std::map<std::int64_t, std::int64_t> positions_;  // by sample
};

/// On the host, a flag for each row. No temporary is as large as `x`, so tracing does not raise the peak memory.
Tensor non_finite_rows(const Tensor& x) {
  return x.amax(1).isfinite().logical_and_(x.amin(1).isfinite()).logical_not_().cpu();
}

/// The token `offset` tokens into a micro-batch's samples.
Fault::Token token_at(const MicroBatchPlan& samples, std::int64_t offset) {
  auto sample = samples.begin();
  for (; offset >= sample->size.tokens; ++sample) offset -= sample->size.tokens;
  return {sample->index, offset};
}

void inspect_rows(const Tensor& x, const Pass& pass, const MicroBatchPlan& samples, int turn, Sightings& sightings) {
  const Tensor flags = non_finite_rows(x.detach());
  if (!flags.any().item<bool>()) return;
  sightings.add(turn, std::nullopt);
  const Tensor ids = pass.batch.tokens.cpu();
  const auto is_bad = flags.accessor<bool, 1>();
  const auto id_of = ids.accessor<std::int64_t, 1>();
  const Range held = pass.residual_rows();
  for (const AttentionSegment& segment : pass.batch.segments) {
    const Range rows = overlap(held, {segment.first_query, segment.first_query + segment.queries});
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      if (!is_bad[row - held.begin] || id_of[row] == filler_token) continue;
      // Keys are in the samples' own order, and a segment's last query is its last key.
      const std::int64_t offset = segment.first_key + segment.keys - (segment.first_query + segment.queries - row);
      sightings.add(turn, token_at(samples, offset));
      break;
    }
  }
}

/// Adds up the ranks' squares by key. Returns the key with the most, and its share. A tie goes to the last key if
/// `from_the_back`, and otherwise to the first.
template <typename Key>
std::pair<Key, double> largest_over_ranks(const World& world, const std::map<Key, double>& own, bool from_the_back) {
  const auto list = [&own] {
    std::string lines;
    for (const auto& [key, squares] : own) lines += fmt::format("{} {}\n", key, squares);
    return lines;
  };
  const auto read = [](const std::string& text, std::map<Key, double>& sums) {
    std::istringstream lines(text);
    Key key{};
    // A stream reads no infinity or NaN.
    for (std::string number; lines >> key >> number;) sums[key] += std::strtod(number.c_str(), nullptr);
  };
  const auto choose = [&](const std::vector<std::string>& texts) {
    std::map<Key, double> sums;
    for (const std::string& text : texts) read(text, sums);
    double total = 0;
    for (auto& [key, squares] : sums) {
      if (std::isnan(squares)) squares = std::numeric_limits<double>::infinity();
      total += squares;
    }
    const auto is_less = [](const auto& a, const auto& b) { return a.second < b.second; };
    const auto& [key, squares] = from_the_back ? *std::max_element(sums.rbegin(), sums.rend(), is_less)
                                               : *std::ranges::max_element(sums, is_less);
    return fmt::format("{} {}", key, squares / total);
  };
  std::map<Key, double> chosen;
  read(world.confer(list, choose), chosen);
  return *chosen.begin();
}

}  // namespace

std::optional<Fault> trace_fault(Trainer& trainer, const World& world, const FedBatch& batch, double loss_scale) {
  Engine& engine = trainer.engine();
  const auto blocks_of = [&](std::size_t model) {
    return static_cast<int>(trainer.engine(model).model().blocks.size());
  };
  const int last_block = blocks_of(0) - 1;
  const int last_turn = 2 * last_block + 1;
  // The frozen models' passes come first, so their turns are negative.
  std::vector<int> first_turns(trainer.method().model_count());
  for (std::size_t model = 1; model < first_turns.size(); ++model)
    first_turns[model] = first_turns[model - 1] - blocks_of(model);
  Sightings sightings;
  Workload workload = batch.workload;
  workload.loss_scale = loss_scale;
  const BatchTotals totals = trainer.compute_gradients(std::move(workload), [&](std::size_t model) {
    return [&, first_turn = first_turns[model]](const Action& action, const Pass& pass, const Tensor& rows) {
      const int turn = action.kind == Action::Kind::forward ? first_turn + action.subject : last_turn - action.subject;
      inspect_rows(rows, pass, batch.plan->own.at(action.micro_batch), turn, sightings);
    };
  });
  std::optional<Fault> fault;
  if (!totals.are_finite()) {
    sightings.merge_over(world);
    const std::optional<int> turn = sightings.turn();
    if (turn && *turn <= last_block) {
      std::size_t model = 0;
      while (*turn < first_turns[model]) ++model;
      fault = Fault{.block = *turn - first_turns[model], .tokens = sightings.tokens(), .model = model};
    } else if (!std::isfinite(totals.loss_sum)) {
      // The last block keeps no row's loss, but the gradients that it returns show the rows.
      fault = {last_block, Direction::forward, sightings.tokens()};
    } else if (turn) {
      fault = {last_turn - *turn, Direction::backward, sightings.tokens()};
    } else {
      const GradientShare largest = largest_gradient(engine, world);
      fault = {largest.block, Direction::backward, {}, largest.tensor};
    }
    fault->has_exact_tokens =
        fault->pass == Direction::forward && (fault->block == 0 || fault->block + 1 == blocks_of(fault->model));
  }
  engine.state().zero_gradients();
  return fault;
}

GradientShare largest_gradient(const Engine& engine, const World& world) {
  const std::vector<Unit>& units = engine.outline().units;
  std::map<int, double> by_block;
  std::map<int, std::map<std::string, double>> by_tensor;
  for (int unit = 0; unit < std::ssize(units); ++unit) {
    for (const auto& [name, squares] : engine.state().gradient_squares_by_name(unit)) {
      by_block[units[unit].blocks.back()] += squares;
      by_tensor[units[unit].blocks.back()][name] += squares;
    }
  }
  // The block first, so that only its tensors travel. A tie goes as the backward pass does.
  const auto [block, share] = largest_over_ranks(world, by_block, /*from_the_back=*/true);
  return {block, largest_over_ranks(world, by_tensor[block], /*from_the_back=*/false).first, share};
}

}  // namespace keel
