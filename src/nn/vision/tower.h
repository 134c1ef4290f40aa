#pragma once

#include <functional>

#include "kernels/autograd.h"
#include "nn/pass.h"

namespace keel {

struct Pixels;

/// A vision transformer, declared in an unsplit scope. It communicates with no rank, so a rank may run it as often as
/// its own samples need.
class Tower {
 public:
  /// Frames that go through it together.
  struct Clip {
    const PlacedInput* input = nullptr;
    Range frames;
    std::int64_t first_feature = 0;  ///< Among the input's.
    std::vector<std::int64_t> rows;  ///< For that feature and each next one of the clip, its row in the outputs.

    /// Null in a rehearsal, which is of black frames.
    const Pixels* pixels() const;
  };
  /// It gets an output [rows, width] for each projector, while those can still be differentiated, and their pass.
  using Finish = std::function<void(const Pass&, const Tensors&)>;

  virtual ~Tower() = default;

  virtual std::int64_t width() const = 0;
  /// The one that gives that feature of the input.
  virtual Clip clip_with(const PlacedInput& input, std::int64_t feature) const = 0;
  virtual void encode(const Pass& outer, const Clip& clip, const Finish& finish) const = 0;

 protected:
  /// A pass over runs of rows of those lengths, each of which attends within itself.
  Pass pass_over_runs(const Pass& outer, const std::vector<std::int64_t>& lengths, std::int64_t capacity = 0) const;

 private:
  Mesh alone_;
};

}  // namespace keel
