#pragma once

#include <unordered_map>

#include "nn/linear/linear.h"

namespace keel {

/// Weights as their format's Conversion has made them, kept so that all micro-batches of an update share the work.
class ConvertedWeights {
 public:
  /// For each of the parameter's matrices, and for its transpose.
  static std::int64_t bytes_for(const ParameterSpec& spec);

  /// `bytes` is flat, and has bytes_for() it.
  void keep(const Parameter& parameter, Tensor bytes);
  /// The weights may have changed, so each is converted again at its next use.
  void expire();

  /// `matrix` is the weight or its transpose, [results, terms]. It is converted anew, unless it is kept and fresh.
  Tensor convert(const Kernels& kernels, const LinearTerm& weight, ProductKind kind, const Tensor& matrix);

 private:
  struct Kept {
    Tensor bytes;
    std::vector<bool> is_fresh;  // for each matrix as it is stored, and then transposed
  };

  std::unordered_map<const Parameter*, Kept> kept_;
};

/// Whether that product of the weight is its Conversion's.
bool is_converted(const Pass& pass, const ParameterSpec& weight, ProductKind kind);

/// Such a product, whose `b` is the weight. Its temporaries have the memory of `capacity` rows.
void multiply_converted(const Pass& pass, const LinearTerm& weight, ProductKind kind, const Product& product,
                        std::int64_t capacity, bool accumulate);

}  // namespace keel
