#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "base/hash.h"
#include "base/random.h"
#include "comm/group.h"

namespace keel {

/// What all ranks must agree on in one call of a Group.
struct Signature {
  template <typename Tensors>
  Signature(std::string_view call_kind, const Tensors& tensors) : kind(call_kind), digest(hash64(call_kind)) {
    for (const auto& tensor : tensors) add(tensor);
  }

  /// Only the capacity is the same on all ranks.
  explicit Signature(const RowExchange& exchange) : Signature("all-to-all", std::array{exchange.from}) {}

  std::string_view kind;
  std::uint64_t digest;
  std::int64_t bytes = 0;

 private:
  void add(const WholeAndPart& tensors) { add(tensors.whole); }
  void add(const Tensor& tensor) {
    digest = subkey(subkey(digest, tensor.numel()), static_cast<std::uint64_t>(tensor.scalar_type()));
    bytes += tensor.numel() * tensor.element_size();
  }
};

/// The kind of both a send and its receive. In a group of more than two, the others know nothing of such a call.
constexpr std::string_view transfer_kind = "transfer";

}  // namespace keel
