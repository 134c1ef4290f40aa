#include "plan/rehearsal/recorder.h"

#include <bit>

#include "base/random.h"
#include "comm/group_kinds.h"
#include "plan/rehearsal/communicators.h"

namespace keel {
namespace {

Axis axis_of(const std::string& group) {
  if (group == "tensor") return Axis::tensor;
  if (group == expert_group) return Axis::expert;
  if (group == "context") return Axis::context;
  return group == "forward" || group == "backward" || group == "ends" || group == "pipeline" ? Axis::pipeline
                                                                                             : Axis::data;
}

std::vector<Tensor> wholes_of(const std::vector<WholeAndPart>& tensors) {
  std::vector<Tensor> wholes;
  wholes.reserve(tensors.size());
  for (const WholeAndPart& tensor : tensors) wholes.push_back(tensor.whole);
  return wholes;
}

}  // namespace

class Recorder::RecordingGroup final : public Group {
 public:
  RecordingGroup(Recorder& recorder, const std::string& name, const std::vector<int>& ranks)
      : Group(static_cast<int>(std::ranges::find(ranks, recorder.rank_) - ranks.begin()),
              static_cast<int>(ranks.size())),
        recorder_(recorder),
        blank_{.group = name,
               .first = ranks[0] - recorder.rank_,
               .stride = ranks[1] - ranks[0],
               .members = size(),
               .axis = axis_of(name)} {}

  Pending all_reduce(const std::vector<Tensor>& tensors) override {
    recorder_.summing_.insert(this);
    return record(Call::Kind::all_reduce, tensors, 2 * others_share(), tensors);
  }

  Pending all_gather(const std::vector<WholeAndPart>& tensors) override {
    return record(Call::Kind::all_gather, wholes_of(tensors), others_share(), tensors);
  }

  Pending reduce_scatter(const std::vector<WholeAndPart>& tensors) override {
    recorder_.summing_.insert(this);
    return record(Call::Kind::reduce_scatter, wholes_of(tensors), others_share(), tensors);
  }

  Pending all_to_all(const RowExchange& exchange) override {
    const Cluster& cluster = recorder_.cluster_;
    if (!std::exchange(has_exchanged_, true) && blank_.group != expert_group)
      recorder_.group_bytes_ += all_to_all_bytes(cluster, size(), blank_.stride);
    const auto machine_of = [&](int member) {
      return (recorder_.rank_ + blank_.first + member * blank_.stride) / cluster.ranks_per_machine;
    };
    double sent = 0;
    double sent_far = 0;
    for (int member = 0; member < size(); ++member) {
      const double share =
          static_cast<double>(exchange.sent[member].size()) / static_cast<double>(exchange.from.size(0));
      if (member != rank()) sent += share;
      if (machine_of(member) != machine_of(rank())) sent_far += share;
    }
    // Unlike a ring's, all that goes to other machines takes this rank's own link.
    const double least_seconds =
        sent_far * static_cast<double>(exchange.from.nbytes()) / cluster.hardware.far_link_rate;
    return record(Call::Kind::all_to_all, {exchange.from}, sent, exchange, least_seconds);
  }

  Pending send(const std::vector<Tensor>& tensors, int /*to*/) override {
    return record(Call::Kind::send, tensors, 1, tensors);
  }

  Pending receive(const std::vector<Tensor>& tensors, int /*from*/) override {
    return record(Call::Kind::receive, tensors, 0, tensors);
  }

 private:
  double others_share() const { return 1 - 1.0 / size(); }

  /// Like a real group, it holds the tensors until the caller waits.
  template <typename Tensors>
  Pending record(Call::Kind kind, const std::vector<Tensor>& wholes, double share_sent, const Tensors& kept_alive,
                 double least_seconds = 0) {
    Call call = blank_;
    call.kind = kind;
    for (const Tensor& whole : wholes) {
      call.bytes += whole.numel() * whole.element_size();
      call.layout = subkey(subkey(call.layout, whole.numel()), static_cast<int>(whole.scalar_type()));
    }
    call.bytes_sent = share_sent * static_cast<double>(call.bytes);
    call.seconds = std::max(least_seconds, seconds_to_send(call.bytes_sent, call.stride, size(), recorder_.cluster_));
    recorder_.start(std::move(call));
    return Pending([&recorder = recorder_, number = recorder_.calls_, kept_alive] { recorder.await(number); });
  }

  Recorder& recorder_;
  Call blank_;
  bool has_exchanged_ = false;
};

void Recorder::start(Call call) {
  call.number = ++calls_;
  // A rank's calls take its links in turn.
  const double link_is_free = cost_.calls.empty() ? 0 : cost_.calls.back().ends_at;
  call.ends_at = std::max(link_is_free, cost_.seconds + cost_.waiting) + call.seconds;
  // A CPU's cores move the bytes themselves.
  if (!cluster_.hardware.is_accelerator) cost_.waiting += call.seconds;
  cost_.calls.push_back(std::move(call));
}

void Recorder::await(std::int64_t number) {
  const auto call = std::ranges::find(cost_.calls, number, &Call::number);
  // The timeline follows a call from one action to another.
  if (call == cost_.calls.end()) return;
  call->is_awaited = true;
  cost_.waiting = std::max(cost_.waiting, call->ends_at - cost_.seconds);
}

std::unique_ptr<Group> Recorder::make_group(const std::string& name, const std::vector<int>& ranks) {
  const int stride = ranks[1] - ranks[0];
  const auto members = static_cast<int>(ranks.size());
  group_bytes_ += is_pipeline_link(name) ? pipeline_link_bytes(cluster_, stride)
                  : name == expert_group ? expert_group_bytes(cluster_, members, stride)
                                         : communicator_bytes(cluster_, members, stride);
  return std::make_unique<RecordingGroup>(*this, name, ranks);
}

double seconds_to_send(double bytes, int stride, int members, const Cluster& cluster) {
  const Hardware& hardware = cluster.hardware;
  const int on_one_machine = std::max(1, cluster.ranks_per_machine / std::abs(stride));
  // Only one member's worth crosses to the next machine, and it can use the links of all that are here.
  const double rate = members <= on_one_machine || cluster.ranks <= cluster.ranks_per_machine
                          ? hardware.near_link_rate
                          : std::min(hardware.near_link_rate, hardware.far_link_rate * on_one_machine);
  return bytes / rate + hardware.seconds_per_message * std::bit_width(static_cast<unsigned>(members));
}

}  // namespace keel
