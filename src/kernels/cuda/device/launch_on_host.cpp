#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <bit>
#include <stdexcept>

#include "kernels/cuda/device/launch.h"

namespace keel::cuda {
namespace {

class HostTeam {
 public:
  HostTeam(Index index, int threads) : index_(index), threads_(threads) {}

  Index index() const { return index_; }

  void each(Index count, const auto& work) const {
    for (Index i = 0; i < count; ++i) work(i);
  }

  /// As on a GPU, each thread first combines its own share.
  auto reduce(Index count, const auto& work, const auto& combine) const {
    using Value = decltype(work(count));
    Value total{};
    for (int thread = 0; thread < threads_; ++thread) {
      Value own{};
      for (Index i = thread; i < count; i += threads_) own = combine(own, work(i));
      total = combine(total, own);
    }
    return total;
  }

 private:
  Index index_;
  int threads_;
};

bool is_team_size(int threads) {
  if (threads <= warp_threads) return std::has_single_bit(static_cast<unsigned>(threads));
  return threads % warp_threads == 0 && threads <= most_team_threads;
}

}  // namespace

void launch_on_host(const Launch& launch) {
  if (launch.teams < 1 || !is_team_size(launch.threads)) throw std::logic_error("a GPU would refuse this launch");
  dispatch<c10::BFloat16, c10::Half>(launch, [&]<typename T, int N>(const auto& kernel) {
    for (Index team = 0; team < launch.teams; ++team) kernel.template run<T, N>(HostTeam(team, launch.threads));
  });
}

}  // namespace keel::cuda
