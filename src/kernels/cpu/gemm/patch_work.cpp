#include "kernels/cpu/gemm/patch_work.h"

#include <mutex>
#include <optional>
#include <vector>

#include "kernels/cpu/gemm/stage.h"
#include "kernels/cpu/tasks.h"

namespace keel::cpu {
namespace {

/// A patch in progress.
struct Job {
  Patch patch;
  Index part = 0;
  /// The rows from here on await `part`. One block before it may be in progress, and the rest have had that part.
  Index next_row = 0;
  Index first_sums_row = 0;  ///< The row whose staged sums come first.
};

/// What one thread has left to do.
struct alignas(128) Desk {
  std::mutex mutex;
  Range waiting;  ///< Of the patches.
  std::optional<Job> job;
};

/// Cuts about half of the remaining work from `job`, at the edge of a block.
std::optional<Job> split(Job& job) {
  const BlockedProduct& product = *job.patch.product;
  Range& rows = job.patch.rows;
  const Index first = job.part + 1 == product.parts() ? job.next_row : rows.begin;
  const Index middle =
      first + (rows.end - first + product.block_rows()) / 2 / product.block_rows() * product.block_rows();
  const bool takes_end = middle >= job.next_row;
  const Range taken = takes_end ? Range{middle, rows.end} : Range{rows.begin, middle};
  if (taken.size() < product.least_rows_taken_over() || middle <= first || middle >= rows.end) return std::nullopt;
  (takes_end ? rows.end : rows.begin) = middle;
  return Job{{&product, taken, job.patch.columns}, job.part + (takes_end ? 0 : 1), taken.begin, taken.begin};
}

class PatchWork {
 public:
  PatchWork(std::span<const Patch> patches, const Workspace& workspace, Index threads)
      : patches_(patches), workspace_(workspace), desks_(threads) {
    for (Index desk = 0; desk < threads; ++desk)
      desks_[desk].waiting = even_part(std::ssize(patches), 1, desk, threads);
  }

  void work_at(Index desk) {
    while (start_waiting(desks_[desk]) || take_waiting(desk) || take_rows(desk)) finish_job(desk);
  }

 private:
  bool start_waiting(Desk& desk) const {
    const std::lock_guard lock(desk.mutex);
    if (desk.waiting.empty()) return false;
    const Patch& patch = patches_[desk.waiting.begin++];
    desk.job = Job{patch, 0, patch.rows.begin, patch.rows.begin};
    return true;
  }

  /// Offers the other desks to `take`, each while it is locked, until it takes something.
  template <typename Take>
  bool visit_others(Index own, const Take& take) {
    for (Index offset = 1; offset < std::ssize(desks_); ++offset) {
      const Index other = (own + offset) % std::ssize(desks_);
      const std::lock_guard lock(desks_[other].mutex);
      if (take(other)) return true;
    }
    return false;
  }

  bool take_waiting(Index own) {
    Range taken;
    const bool found = visit_others(own, [&](Index other) {
      Range& waiting = desks_[other].waiting;
      taken = {waiting.begin + waiting.size() / 2, waiting.end};
      waiting.end = taken.begin;
      return !taken.empty();
    });
    if (!found) return false;
    const Patch& patch = patches_[taken.begin++];
    const std::lock_guard lock(desks_[own].mutex);
    desks_[own].waiting = taken;
    desks_[own].job = Job{patch, 0, patch.rows.begin, patch.rows.begin};
    return true;
  }

  bool take_rows(Index own) {
    std::optional<Job> taken;
    visit_others(own, [&](Index other) {
      std::optional<Job>& job = desks_[other].job;
      if (!job) return false;
      taken = split(*job);
      if (!taken) return false;
      const auto& [product, rows, columns] = taken->patch;
      if (product->stages_sums() && taken->part > 0) {
        const Rows sums = product->carve(workspace_.part(other)).sums;
        widen_rows({sums[rows.begin - job->first_sums_row]}, sums.stride, rows.size(), columns.size(),
                   product->carve(workspace_.part(own)).sums);
      }
      return true;
    });
    const std::lock_guard lock(desks_[own].mutex);
    desks_[own].job = taken;
    return taken.has_value();
  }

  void finish_job(Index own) {
    Desk& desk = desks_[own];
    std::unique_lock lock(desk.mutex);
    if (!desk.job) return;
    Job& job = *desk.job;
    const BlockedProduct& product = *job.patch.product;
    const auto block_at = [&](Index row) { return overlap({row, row + product.block_rows()}, job.patch.rows); };
    BlockedProduct::Sweep sweep{.columns = job.patch.columns, .scratch = product.carve(workspace_.part(own))};
    for (; job.part < product.parts(); ++job.part) {
      sweep.part = job.part;
      job.next_row = job.patch.rows.begin;
      sweep.next_right = product.right_ahead(sweep.columns, job.part + 1);
      if (sweep.next_right.is_done() && !desk.waiting.empty()) {
        const Patch& next = patches_[desk.waiting.begin];
        sweep.next_right = next.product->right_ahead(next.columns, 0);
      }
      lock.unlock();
      product.pack_right(sweep);
      lock.lock();
      while (job.next_row < job.patch.rows.end) {
        const Range rows = block_at(job.next_row);
        sweep.rows_left = job.patch.rows.end - rows.begin;
        job.next_row += product.block_rows();
        const Range next_rows = block_at(job.next_row < job.patch.rows.end ? job.next_row : job.patch.rows.begin);
        const Index sums_row = rows.begin - job.first_sums_row;
        lock.unlock();
        product.multiply(sweep, rows, next_rows, sums_row);
        lock.lock();
      }
    }
    desk.job.reset();
  }

  std::span<const Patch> patches_;
  const Workspace& workspace_;
  std::vector<Desk> desks_;
};

}  // namespace

void compute_patches(std::span<const Patch> patches, const Workspace& workspace, Crew crew) {
  PatchWork work(patches, workspace, crew.threads);
  run_tasks(crew.threads, crew, [&](Index desk, int /*worker*/) { work.work_at(desk); });
}

}  // namespace keel::cpu
