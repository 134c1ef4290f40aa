#pragma once

#include <functional>
#include <span>

#include "nn/pass.h"

// What a block reports, and what it keeps from one pass to the next, besides trained parameters. The engine owns the
// memory. In training it changes what passes read only after a clean update. A batch can therefore be run again, or
// dropped.
namespace keel {

/// Of a global batch, or of a whole evaluation.
struct BatchCounts {
  std::int64_t samples = 0;
  std::int64_t tokens = 0;
  std::int64_t targets = 0;  ///< The labelled tokens.
};

/// A number that is reported, computed from a statistic's sums.
struct Figure {
  /// How the figures of one name become one, as when every layer declares it. With `none` there may be only one.
  enum class Merge { mean, sum, most, least, none };

  std::string name;  ///< Its key in metrics.jsonl; after `eval_` or `test_` for an evaluation.
  std::function<double(std::span<const double> sums, const BatchCounts& counts)> compute;
  Merge merge = Merge::mean;
};

struct StatisticSpec {
  std::int64_t size = 1;  ///< The number of sums.
  std::vector<Figure> figures;
  bool in_training = true;
  bool in_evaluation = false;
};

/// A block's handle on sums over a global batch. They travel in the one all-reduce of its totals.
class Statistic {
 public:
  Statistic(Range place, const StatisticSpec& spec)
      : place_(place), in_training_(spec.in_training), in_evaluation_(spec.in_evaluation) {}

  bool is_taken_for(Purpose purpose) const {
    return purpose == Purpose::train ? in_training_ : purpose == Purpose::evaluate && in_evaluation_;
  }
  /// If not, as when the pass is a recomputation, adding does nothing.
  bool is_wanted(const Pass& pass) const { return pass.sums.defined() && is_taken_for(pass.purpose); }

  /// Adds `values`, [residual rows, size], so that each token counts once on any layout, and filler does not.
  void add_rows(const Pass& pass, const Tensor& values) const;
  /// Adds `terms`, [size]. Every rank's count, so of ranks that have the same terms only one may call it.
  void add(const Pass& pass, const Tensor& terms) const;

  /// Its own, among all of the model's.
  std::span<const double> sums_in(std::span<const double> all) const {
    return all.subspan(place_.begin, place_.size());
  }

 private:
  Range place_;
  bool in_training_;
  bool in_evaluation_;
};

/// A buffer becomes keep * buffer + addend.
struct BufferChange {
  double keep = 1;
  std::vector<float> addend;  ///< One for each element, row by row.
};

/// It runs on the host, and gets the same sums on every rank.
using BufferRule = std::function<BufferChange(std::span<const double> sums, const BatchCounts& counts)>;

struct StreamStateSpec {
  std::string name;  ///< Checkpoints call it "NAME of BLOCK".
  std::int64_t width = 0;
  /// For each stream, given the tokens in a full window. With 0, nothing is carried.
  std::function<std::int64_t(std::int64_t window)> rows = [](std::int64_t /*window*/) { return 1; };
  bool is_fp32 = false;  ///< Whatever the training precision.
};

/// [rows, columns] that a block carries from one window of each stream to the next, such as a recurrent state.
struct StreamState {
  StreamStateSpec spec;
  Range columns;          ///< Those that this tensor rank holds.
  int tensor_copies = 1;  ///< The neighbouring tensor ranks that hold the same.

  // The engine fills these. The tensors are [this data rank's streams, rows, columns], or undefined if nothing is
  // carried.
  std::int64_t window = 0;
  Tensor kept;                 ///< What the last clean update left. Only training has it.
  Tensor fresh;                ///< What passes write. An evaluation reads it too.
  std::int64_t kept_step = 0;  ///< That update, or 0. None but the next sees it, as the text would have a gap.

  bool is_carried() const { return fresh.defined(); }
  std::int64_t rows() const { return is_carried() ? fresh.size(1) : 0; }
  at::ScalarType dtype(at::ScalarType of_run) const { return spec.is_fp32 ? at::kFloat : of_run; }

  /// Whether the sample goes on with a document for which the window before left a state.
  bool reaches(const Pass& pass, const StreamWindow& sample) const;
  /// Fills `into` with the last rows of that state. Call it only if reaches(), and before write().
  void read(const Pass& pass, const StreamWindow& sample, const Tensor& into) const;
  /// Sets the last rows of what the sample leaves. All ranks that hold these columns write the same values.
  void write(const StreamWindow& sample, const Tensor& values) const;
};

struct GenerationStateSpec {
  std::int64_t width = 0;
  /// For each text, given the most tokens that it will have. By default there is a row for each, as in a KV cache.
  std::function<std::int64_t(std::int64_t length)> rows = [](std::int64_t length) { return length; };
  bool is_fp32 = false;  ///< Whatever the precision.
};

/// [rows, columns] that a block keeps for each text while it generates, such as a KV cache or a recurrent state.
struct GenerationState {
  GenerationStateSpec spec;
  Range columns;  ///< Those that this tensor rank holds.
  Tensor values;  ///< [texts, rows, columns], from the engine. It is undefined except while generating.

  /// That text's. It holds nothing of use until the block writes it, so a sample with no `history` must not read it.
  Tensor of(const StreamWindow& sample) const { return values[sample.stream]; }
  /// For a state with a row for each token: writes those of the pass, [rows, columns]. Returns so_far().
  Tensor append(const Pass& pass, const Tensor& fresh) const;
  /// All its rows up to the newest, in the order in which the batch's attention segments count keys.
  Tensor so_far(const Pass& pass) const;
};

}  // namespace keel
