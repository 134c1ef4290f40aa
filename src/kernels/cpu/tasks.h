#pragma once

#include <omp.h>

#include "kernels/cpu/array.h"

namespace keel::cpu {

/// Calls `work(task, worker)` for every task in [0, count), handing them out in order to workers in
/// [0, threads). Which worker gets a task varies, so `worker` may choose scratch memory but never a result.
template <typename Work>
void run_tasks(Index count, Crew crew, const Work& work) {
  if (crew.rehearses) return;
  const int threads = crew.threads;
  if (count <= 1 || threads == 1) {
    for (Index task = 0; task < count; ++task) work(task, 0);
    return;
  }
#pragma omp parallel for schedule(monotonic : dynamic) num_threads(threads)
  for (Index task = 0; task < count; ++task) work(task, omp_get_thread_num());
}

}  // namespace keel::cpu
