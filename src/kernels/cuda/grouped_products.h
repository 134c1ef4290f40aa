#pragma once

#include <span>

#include "kernels/cuda/gpu.h"

// ATen's grouped product is one launch for many experts. It wants their weights in one tensor and returns a new one,
// and those two copies pay only for products that are too small to fill a GPU.
namespace keel::cuda {

/// The most that the copies of one group take.
constexpr std::int64_t group_workspace_bytes = std::int64_t{128} << 20;

/// Whether products with weights like this one's are grouped when they have few rows.
bool suits_grouping(const Product& product, int architecture);

/// How many products, from the first, make a group; 0 if that one is better done alone.
std::size_t size_of_group(std::span<const Product> products, int architecture);

void multiply_group(const Gpu& gpu, std::span<const Product> group, bool accumulate);

}  // namespace keel::cuda
