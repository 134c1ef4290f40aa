#pragma once

#include <set>

#include "comm/transport.h"
#include "plan/job.h"
#include "plan/rehearsal/costs.h"

namespace keel {

/// A transport that moves nothing, and notes each call in `cost`.
class Recorder final : public Transport {
 public:
  Recorder(int rank, int ranks, const Cluster& cluster, Cost& cost)
      : rank_(rank), ranks_(ranks), cluster_(cluster), cost_(cost) {}

  int rank() const override { return rank_; }
  int size() const override { return ranks_; }
  std::unique_ptr<Group> make_group(const std::string& name, const std::vector<int>& ranks) override;
  void shut_down() override {}

  /// What the groups made so far would take on an accelerator.
  std::int64_t group_bytes() const { return group_bytes_; }
  /// The groups that summed much, and so keep scratch memory.
  int summing_groups() const { return static_cast<int>(summing_.size()); }

 private:
  class RecordingGroup;

  void start(Call call);
  void await(std::int64_t number);

  int rank_;
  int ranks_;
  const Cluster& cluster_;
  Cost& cost_;
  std::int64_t group_bytes_ = 0;
  std::int64_t calls_ = 0;
  std::set<const Group*> summing_;
};

/// The time to send that much within a group of evenly spaced ranks.
double seconds_to_send(double bytes, int stride, int members, const Cluster& cluster);

}  // namespace keel
