#include "optim/rounding.h"

#include "base/hash.h"
#include "base/random.h"
#include "device/storage.h"

namespace keel {

std::uint64_t rounding_key(std::uint64_t seed, std::int64_t count, const std::string& name, const std::string& slot) {
  return subkey(subkey(subkey(seed, hash64("rounding " + slot)), hash64(name)), count);
}

void round_stochastically(const Tensor& values, const Box& box, at::ScalarType dtype, std::uint64_t key) {
  // fp16 has still fewer bits below 2^-14, where what is left is rounded to the nearest.
  const int dropped_bits = dtype == at::kBFloat16 ? 16 : 13;
  // Tabulation hashing: an element's draw is the exclusive or of its row's and its column's. Any three are independent.
  Tensor noise;
  for (std::size_t dim = 0; dim < box.size(); ++dim) {
    const std::uint64_t line_key = subkey(key, dim);
    std::vector<std::int64_t> draws(box[dim].size());
    for (std::int64_t i = 0; i < std::ssize(draws); ++i)
      draws[i] = static_cast<std::int64_t>(subkey(line_key, box[dim].begin + i) >> (64 - dropped_bits));
    const Tensor line = tensor_from(draws, values.device()).to(at::kInt);
    noise = noise.defined() ? noise.unsqueeze(-1).bitwise_xor(line) : line;
  }
  values.view(at::kInt).add_(noise).bitwise_and_(-(1 << dropped_bits));
}

}  // namespace keel
