#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <bitset>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <vector>

#include "kernels/cuda/device/attention.h"

namespace keel::cuda {
namespace {

/// What tiles.h asks of a block, for all of its threads at once. Shared memory holds NaN wherever a GPU's might hold
/// anything, so a missing barrier shows.
template <typename T, typename Memory>
class HostBlock {
 public:
  template <typename Value>
  using PerThread = std::array<Value, block_threads>;

  explicit HostBlock(Index index) : index_(index) { std::memset(memory_.get(), not_a_number_byte, sizeof(Memory)); }

  Index index() const { return index_; }

  void each(const auto& work) const {
    for (int thread = 0; thread < block_threads; ++thread) work(thread);
  }

  template <std::same_as<Memory>>
  Memory& shared() {
    return *memory_;
  }

  void fetch(void* to, const void* from, bool is_present) {
    if (was_read_.test(piece_at(to))) throw std::logic_error("a copy may overtake a read of shared memory");
    if (reinterpret_cast<std::uintptr_t>(from) % widest_load_bytes != 0) throw std::logic_error("a copy is misaligned");
    std::memset(to, not_a_number_byte, widest_load_bytes);
    copies_.emplace_back(to, is_present ? from : nullptr);
  }

  void barrier() {
    for (const auto& [to, from] : copies_)
      from != nullptr ? std::memcpy(to, from, widest_load_bytes) : std::memset(to, 0, widest_load_bytes);
    copies_.clear();
    was_read_.reset();
  }

  /// Lanes 8i to 8i + 7 name the rows of matrix i. Lane 4g + t gets its elements (g, 2t) and (g, 2t + 1).
  template <bool Transposes>
  PerThread<Fragment> matrices(const auto& row_named_by) {
    PerThread<const Bits16*> rows;
    each([&](int thread) { was_read_.set(piece_at(rows[thread] = row_named_by(thread))); });
    PerThread<Fragment> fragments;
    each([&](int thread) {
      const int lane = thread % warp_threads;
      for (int i = 0; i < 4; ++i) {
        const Bits16* const* const matrix = &rows[thread - lane + 8 * i];
        const auto element = [&](int column) {
          return Transposes ? matrix[column][lane / 4] : matrix[lane / 4][column];
        };
        fragments[thread][i] = element(lane % 4 * 2) | std::uint32_t{element(lane % 4 * 2 + 1)} << 16;
      }
    });
    return fragments;
  }

  /// Lane 4g + t has a's elements from (g, 2t), (g + 8, 2t), (g, 2t + 8) and (g + 8, 2t + 8) on, two in a row each; b's
  /// from (2t, g) and (2t + 8, g) on, two in a column each; and the sums from (g, 2t) and (g + 8, 2t) on.
  void multiply_add(PerThread<Floats<4>>& sums, const PerThread<Fragment>& a, const PerThread<Fragment>& b,
                    int half) const {
    using Row [[gnu::vector_size(8 * sizeof(float))]] = float;
    for (int warp = 0; warp < block_threads; warp += warp_threads) {
      float left[16][16];
      Row right[16] = {};
      for (int lane = 0; lane < warp_threads; ++lane) {
        const int g = lane / 4;
        const int k = lane % 4 * 2;
        for (int i = 0; i < 4; ++i) std::ranges::copy(widen(a[warp + lane][i]), &left[g + i % 2 * 8][k + i / 2 * 8]);
        for (int i = 0; i < 2; ++i) {
          const Floats<2> pair = widen(b[warp + lane][2 * half + i]);
          right[k + 8 * i][g] = pair[0];
          right[k + 8 * i + 1][g] = pair[1];
        }
      }
      for (int row = 0; row < 16; ++row) {
        Row products{};
        for (int k = 0; k < 16; ++k) products += left[row][k] * right[k];
        for (int column = 0; column < 8; ++column)
          sums[warp + row % 8 * 4 + column / 2][row / 8 * 2 + column % 2] += products[column];
      }
    }
  }

  PerThread<Floats<2>> swap(const PerThread<Floats<2>>& own, int distance) const {
    PerThread<Floats<2>> others;
    each([&](int thread) { others[thread] = own[thread ^ distance]; });
    return others;
  }

  static std::uint32_t narrow(float low, float high) { return T(low).x | std::uint32_t{T(high).x} << 16; }

  static Floats<2> widen(std::uint32_t word) {
    return {T(static_cast<Bits16>(word), T::from_bits()), T(static_cast<Bits16>(word >> 16), T::from_bits())};
  }

 private:
  static constexpr int not_a_number_byte = 0xff;

  std::size_t piece_at(const void* address) const {
    const std::size_t offset = static_cast<const char*>(address) - reinterpret_cast<const char*>(memory_.get());
    if (offset % widest_load_bytes != 0) throw std::logic_error("a row in shared memory is misaligned");
    return offset / widest_load_bytes;
  }

  Index index_;
  std::unique_ptr<Memory> memory_ = std::make_unique<Memory>();
  std::vector<std::pair<void*, const void*>> copies_;
  std::bitset<sizeof(Memory) / widest_load_bytes> was_read_;  // since the last barrier
};

}  // namespace

void launch_on_host(const AttentionLaunch& launch) {
  if (launch.blocks < 1) throw std::logic_error("a GPU would refuse this launch");
  dispatch<c10::BFloat16, c10::Half>(launch, [&]<typename T, int Width, typename Kernel>(const Kernel& kernel) {
    for (Index index = 0; index < launch.blocks; ++index) {
      HostBlock<T, typename Kernel::template Memory<Width>> block(index);
      kernel.template run<Width>(block);
    }
  });
}

}  // namespace keel::cuda
