#pragma once

#include <functional>

#include "device/device.h"
#include "nn/linear/packed_rows.h"

namespace keel {

/// Takes a box of a parameter's values on the host.
using BoxVisitor = std::function<void(const Box&, const Tensor&)>;

/// A rank's shard of a packed parameter, or of one of its members, which is whole rows. Files hold its values, not its
/// bytes, so that any layout loads them and an export needs no format.
class PackedWeights {
 public:
  /// `bytes` starts with those `elements` of the parameter's box. `dtype` is the training precision.
  PackedWeights(const ParameterSpec& spec, Range elements, Tensor bytes, at::ScalarType dtype, const Device& device);

  const ParameterSpec& spec() const { return spec_; }
  /// Packs the values that `supply` writes, in the training precision. Its boxes may reach beyond the parameter's.
  void fill(const BoxVisitor& supply) const;
  /// Unpacks that box of the shard, a few rows at a time. Any thread may call it.
  void read(const Box& box, const BoxVisitor& visit) const;

  /// The most host memory that either takes beside what fill() is supplied in.
  static std::int64_t working_bytes(const ParameterSpec& spec);

 private:
  /// Cuts rows into runs of bounded size.
  std::vector<Range> steps_of(Range rows) const;
  Tensor bytes_of(Range rows) const;

  const ParameterSpec& spec_;
  PackedRows form_;
  Range rows_;  // of the whole tensor
  Tensor bytes_;
  at::ScalarType dtype_;
  const Device& device_;
};

}  // namespace keel
