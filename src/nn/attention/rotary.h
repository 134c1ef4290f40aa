#pragma once

#include <memory>
#include <string>
#include <vector>

#include "nn/pass.h"

namespace keel {

class HfConfig;

/// What a family's RoPE has beyond Llama's.
struct RotaryOptions {
  bool may_be_partial = false;          ///< `partial_rotary_factor` leaves the end of each head as it is.
  std::vector<std::string> own_fields;  ///< Those of the rotary object that the family reads itself.
  /// For M-RoPE, the default of `mrope_section`: how many pairs turn by time, by height and by width.
  std::vector<std::int64_t> sections;
  bool interleaves_sections = false;  ///< The three take turns. Otherwise each has a run of the pairs.
};

/// Rotary position embedding (RoPE), with the scalings of config.json.
class Rotary {
 public:
  /// Reads transformers 4's `rope_theta` and `rope_scaling`, or transformers 5's `rope_parameters`.
  Rotary(const HfConfig& config, std::int64_t head_size, std::int64_t max_positions, const RotaryOptions& options = {});

  /// A vision tower's: half of a head's pairs turn by height, and the others by width.
  static std::shared_ptr<const Rotary> axial(std::int64_t head_size, double theta);

  /// One that also multiplies each row by 1 + beta * log(1 + floor(position / length)).
  std::shared_ptr<const Rotary> growing(double beta, std::int64_t length) const;

  /// Whether the angles hold only up to `max_positions`.
  bool is_length_bound() const { return length_bound_; }
  /// As in an Architecture.
  std::int64_t short_length() const { return short_length_; }
  bool turns_whole_heads() const { return 2 * std::ssize(frequencies_) == head_size_; }

  /// Turns each head of the strided x [rows, heads * head_size] by its row's position, or back, in place. It is for
  /// use inside an Operation.
  void turn(const Pass& pass, const Tensor& x, bool inverse) const;
  /// The same as an operation of its own.
  Tensor operator()(const Pass& pass, const Tensor& x) const;
  /// [rows, turned width]: the cosines, then the sines.
  const Tensor& angles(const Pass& pass) const;

 private:
  explicit Rotary(std::int64_t head_size) : head_size_(head_size) {}

  void read_axes(const HfConfig& place, const RotaryOptions& options);
  void scale(const HfConfig& config, const HfConfig& scaling, std::int64_t max_positions, double theta);
  void scale_like_llama3(const HfConfig& scaling, double length);
  void scale_like_yarn(const HfConfig& scaling, double length, std::int64_t max_positions, double theta);
  void scale_like_longrope(const HfConfig& scaling, double length, std::int64_t max_positions);
  /// Fills [rows, pairs] with each row's.
  void write_frequencies(const Pass& pass, const Tensor& into) const;
  /// Likewise with the position by which each pair turns, from the rows' plain `positions`.
  void write_positions(const Pass& pass, const Tensor& positions, const Tensor& into) const;

  std::int64_t head_size_;
  std::vector<float> frequencies_;       // one for each pair that is turned
  std::vector<float> long_frequencies_;  // for a document of over `short_length_` tokens
  std::vector<std::int64_t> axes_;       // of each pair, for M-RoPE
  std::int64_t short_length_ = 0;
  double amplitude_ = 1;
  double growth_ = 0;
  std::int64_t growth_length_ = 0;
  bool length_bound_ = false;
};

}  // namespace keel
