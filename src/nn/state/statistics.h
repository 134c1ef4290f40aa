#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/statistic_values.h"
#include "nn/pass.h"

// Numbers that blocks add up over a global batch. They travel in the one all-reduce of its totals.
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

/// A block's handle on some sums.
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

/// All that a model's blocks have declared. It is the same on all ranks.
class Statistics {
 public:
  Statistic declare(const StatisticSpec& spec);

  /// The number of sums.
  std::int64_t size() const { return size_; }
  /// The figures of the statistics that are taken for that purpose.
  StatisticValues values(std::span<const double> sums, const BatchCounts& counts, Purpose purpose) const;

 private:
  struct Source {
    Statistic statistic;
    Figure figure;
  };

  std::int64_t size_ = 0;
  std::map<std::string, std::vector<Source>> by_name_;
};

}  // namespace keel
