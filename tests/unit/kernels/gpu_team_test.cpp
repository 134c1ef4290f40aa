// The code by which a GPU's threads work together, with a host thread for each of them.
#include "kernels/cuda/device/gpu_team.h"

#include <gtest/gtest.h>

#include <barrier>
#include <bit>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels/cuda/device/norm.h"

namespace keel::testing {
namespace {

using cuda::warp_threads;

struct SimulatedBlock {
  SimulatedBlock(unsigned threads, unsigned teams)
      : team_size(threads), team_count(teams), all(std::ptrdiff_t{threads} * teams) {}

  std::barrier<>& lanes(unsigned warp, unsigned mask) {
    const std::scoped_lock lock(mutex);
    return of_lanes.try_emplace({warp, mask}, std::popcount(mask)).first->second;
  }

  unsigned team_size;
  unsigned team_count;
  std::barrier<> all;
  std::mutex mutex;
  std::map<std::pair<unsigned, unsigned>, std::barrier<>> of_lanes;
  std::array<unsigned, cuda::most_team_threads> offered{};
  std::array<unsigned, cuda::shared_words> shared{};
};

/// The built-in functions as CUDA's programming guide gives them. The block is the second of its grid.
struct SimulatedThread {
  SimulatedBlock& home;
  unsigned number;

  static unsigned block() { return 1; }
  unsigned teams_in_block() const { return home.team_count; }
  unsigned team_in_block() const { return number / home.team_size; }
  unsigned team_size() const { return home.team_size; }
  unsigned place_in_team() const { return number % home.team_size; }

  void sync_block() const { home.all.arrive_and_wait(); }
  void sync_lanes(unsigned mask) const {
    EXPECT_TRUE(mask >> number % warp_threads & 1) << "a thread must be in its own mask";
    home.lanes(number / warp_threads, mask).arrive_and_wait();
  }
  unsigned swap(unsigned mask, unsigned word, unsigned distance) const { return take(mask, word, number ^ distance); }
  unsigned from_first(unsigned mask, unsigned word, unsigned width) const {
    return take(mask, word, number / width * width);
  }
  unsigned* shared_memory() const { return home.shared.data(); }

  unsigned take(unsigned mask, unsigned word, unsigned from) const {
    EXPECT_TRUE(from / warp_threads == number / warp_threads && (mask >> from % warp_threads & 1));
    home.offered[number] = word;
    sync_lanes(mask);
    const unsigned taken = home.offered[from];
    sync_lanes(mask);
    return taken;
  }
};

TEST(GpuTeam, NormalisesRowsInTeamsOfEverySize) {
  for (const unsigned threads : {1, 2, 16, 32, 96, 512}) {
    // A layer norm reduces twice in a row. The block's last team, if it has several, has no row and leaves at once.
    const unsigned teams = threads > warp_threads ? 1 : 64 / threads;
    const std::size_t rows = teams == 1 ? 2 : 2 * teams - 1;
    const std::size_t width = 2 * threads + 1;
    std::vector<float> x(rows * width);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i * i % 23);
    const std::vector<float> weight(width, 1);
    std::vector<float> out(x.size());
    std::vector<float> statistics(2 * rows);
    const cuda::NormKernel kernel{.x = {x.data()},
                                  .weight = weight.data(),
                                  .out = out.data(),
                                  .statistics = statistics.data(),
                                  .width = static_cast<cuda::Index>(width),
                                  .eps = 1,
                                  .centres = true};
    SimulatedBlock block(threads, teams);
    std::vector<std::jthread> running(static_cast<std::size_t>(threads) * teams);
    for (unsigned number = 0; number < running.size(); ++number) {
      running[number] = std::jthread([&, number] {
        const cuda::GpuTeam<SimulatedThread> team{{block, number}};
        if (team.index() < static_cast<cuda::Index>(rows)) kernel.run<float, 1>(team);
      });
    }
    running.clear();

    for (std::size_t row = teams; row < rows; ++row) {
      const float* values = &x[row * width];
      double mean = 0;
      double variance = 0;
      for (std::size_t i = 0; i < width; ++i) mean += values[i] / static_cast<double>(width);
      for (std::size_t i = 0; i < width; ++i) variance += std::pow(values[i] - mean, 2) / static_cast<double>(width);
      for (std::size_t i = 0; i < width; ++i)
        ASSERT_NEAR(out[row * width + i], (values[i] - mean) / std::sqrt(variance + 1), 1e-5) << threads << " threads";
    }
  }
}

TEST(GpuTeam, ReducesValuesOfSeveralWords) {
  constexpr unsigned threads = 96;
  SimulatedBlock block(threads, 1);
  std::vector<std::jthread> running(threads);
  for (unsigned number = 0; number < threads; ++number) {
    running[number] = std::jthread([&block, number] {
      const cuda::GpuTeam<SimulatedThread> team{{block, number}};
      EXPECT_EQ(team.reduce(
                    200, [](cuda::Index i) { return 0x1p40 + static_cast<double>(i); }, cuda::Plus{}),
                200 * 0x1p40 + 19900);
      EXPECT_EQ(team.reduce(
                    70, [](cuda::Index /*i*/) { return cuda::Floats<8>{1, 2, 3, 4, 5, 6, 7, 8}; }, cuda::Plus{}),
                (cuda::Floats<8>{70, 140, 210, 280, 350, 420, 490, 560}));
    });
  }
}

}  // namespace
}  // namespace keel::testing
