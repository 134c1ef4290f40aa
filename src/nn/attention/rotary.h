#pragma once

#include <vector>

#include "nn/architecture/hf_config.h"
#include "nn/pass.h"

namespace keel {

/// The fields that a config's rotary object may have with that kind of scaling.
std::vector<std::string> rotary_fields(const std::string& kind);

/// Rotary position embedding, with the scalings of config.json.
class Rotary {
 public:
  /// Reads transformers 4's `rope_theta` and `rope_scaling`, or transformers 5's `rope_parameters`.
  Rotary(const HfConfig& config, std::int64_t head_size, std::int64_t max_positions);

  /// Whether the angles hold only up to `max_positions`.
  bool is_length_bound() const { return length_bound_; }
  /// Turns each head of the strided x [rows, heads * head_size] by its row's position, or back, in place. It is for
  /// use inside an Operation.
  void turn(const Pass& pass, const Tensor& x, bool inverse) const;

 private:
  void scale_like_llama3(const HfConfig& scaling, double length);
  void scale_like_yarn(const HfConfig& scaling, double length, std::int64_t max_positions, double theta);
  const Tensor& angles(const Pass& pass) const;

  std::vector<float> frequencies_;  // [head_size / 2]
  double amplitude_ = 1;
  bool length_bound_ = false;
};

}  // namespace keel
