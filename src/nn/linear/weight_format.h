#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "kernels/kernels.h"

namespace keel {

struct Model;
struct RunFile;

/// How frozen weights are held in fewer bytes. Each row of the whole stored tensor is cut into blocks, whatever the
/// layout, and its last block is filled up with zeros.
struct Packing {
  std::int64_t block = 0;  ///< Its number of weights.
  std::int64_t bytes = 0;  ///< Of a packed block, its scales included.
  /// Fills `packed` [blocks, bytes] uint8 from `values` [blocks, block] fp32, on the host. Packing what unpack() gave
  /// must change nothing, as a checkpoint holds that.
  std::function<void(const Tensor& values, const Tensor& packed)> pack;
  /// The reverse, on any device. `values` is in the training precision.
  std::function<void(const Tensor& packed, const Tensor& values)> unpack;
};

enum class ProductKind { forward, input_gradient, weight_gradient };

/// In the registry, under a value for `model.quantize`. It has either member, or both.
struct WeightFormat {
  static constexpr const char* kind = "weight format";
  /// With it, the format is only for frozen weights.
  std::optional<Packing> packing;
  /// Takes the place of Kernels::matmul() in a layer's products with its weight, and for that one's gradient. The
  /// weight may be several projections of one input, and the operands may be strided.
  std::function<void(const Kernels&, ProductKind, const Product&, bool accumulate)> multiply;
};

/// The run's, or null. Its functions name it in whatever they throw.
std::shared_ptr<const WeightFormat> find_weight_format(const RunFile& run);

/// Refuses a format that no weight of the model takes.
void check_weight_format(const Model& model, const RunFile& run);

}  // namespace keel
