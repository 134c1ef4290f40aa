#pragma once

#include <string_view>

namespace keel {

// The names of the groups of two ranks in which the first only sends to the second.
constexpr const char* forward_link = "forward";
constexpr const char* backward_link = "backward";

/// The name of the groups in which every member sends to every other.
constexpr const char* expert_group = "experts";

// Each of NCCL's channels takes buffers for every peer, and a multiprocessor for as long as a receive waits.
constexpr int channels_of_pipeline_link = 8;
constexpr int channels_of_expert_group = 16;

inline bool is_pipeline_link(std::string_view group) { return group == forward_link || group == backward_link; }

}  // namespace keel
