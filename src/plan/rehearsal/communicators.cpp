#include "plan/rehearsal/communicators.h"

#include <algorithm>

#include "comm/group_kinds.h"

namespace keel {
namespace {

constexpr std::int64_t mebibytes_of(std::int64_t count) { return count << 20; }

// From NCCL's source, with its default settings.
/// One way on one channel: 9.2 MiB of buffers for three protocols, and the sender's counters, in pages of 2 MiB.
constexpr std::int64_t connection_bytes = mebibytes_of(12);
/// NVLink SHARP, for each member on this machine: two buffers of 1 MiB on each of 16 channels.
constexpr std::int64_t sharp_member_bytes = mebibytes_of(32);
/// An allowance for the communicator's tables and its queue of work.
constexpr std::int64_t bookkeeping_bytes = mebibytes_of(16);
/// An allowance, as keel knows nothing of a plug-in's library.
constexpr std::int64_t foreign_communicator_bytes = mebibytes_of(400);

int members_on_a_machine(const Cluster& cluster, int members, int stride) {
  return std::clamp(cluster.ranks_per_machine / std::abs(stride), 1, members);
}

/// The ring connects a rank to the next, and the tree to the one before as well. In a pair those are the same.
int collective_connections(int channels, int members) { return channels * (members > 2 ? 2 : 1); }

/// Sends to a peer on this machine take every channel. Those to all other machines share one buffer a channel.
int peers_of(const Cluster& cluster, int members, int stride) {
  const int here = members_on_a_machine(cluster, members, stride);
  return here - 1 + (here < members ? 1 : 0);
}

std::int64_t bytes_with(const Cluster& cluster, int members, int stride, int connections) {
  const Hardware& hardware = cluster.hardware;
  if (!hardware.is_accelerator || members == 1) return 0;
  if (!hardware.is_cuda) return foreign_communicator_bytes;
  const int here = members_on_a_machine(cluster, members, stride);
  const bool has_sharp = hardware.architecture >= 90 && here > 1;
  return bookkeeping_bytes + connections * connection_bytes + (has_sharp ? here * sharp_member_bytes : 0);
}

}  // namespace

std::int64_t communicator_bytes(const Cluster& cluster, int members, int stride) {
  return bytes_with(cluster, members, stride, collective_connections(cluster.hardware.channels, members));
}

std::int64_t expert_group_bytes(const Cluster& cluster, int members, int stride) {
  const int channels = std::min(cluster.hardware.channels, channels_of_expert_group);
  return bytes_with(cluster, members, stride,
                    collective_connections(channels, members) + peers_of(cluster, members, stride) * channels);
}

std::int64_t all_to_all_bytes(const Cluster& cluster, int members, int stride) {
  return cluster.hardware.is_cuda ? peers_of(cluster, members, stride) * connection_bytes * cluster.hardware.channels
                                  : 0;
}

std::int64_t pipeline_link_bytes(const Cluster& cluster, int stride) {
  // Sends have connections of their own, beside the ring's.
  return bytes_with(cluster, 2, stride, 2 * std::min(cluster.hardware.channels, channels_of_pipeline_link));
}

}  // namespace keel
