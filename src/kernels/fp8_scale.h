#pragma once

#include <cstdint>

// A row's scale is the least power of two that brings its largest magnitude within e4m3's 448. It is found on the bits
// of fp32 numbers, which sort as their magnitudes do, so that every back end gets the same one:
//
//   scale = as_float((clamp(largest, least_magnitude, exponent_mask) + carry) & exponent_mask) * top_step
//
// A row with a NaN or an infinity gets an infinite scale, which makes NaN of its products.
namespace keel::fp8 {

constexpr std::int32_t magnitude_mask = 0x7FFFFFFF;
constexpr std::int32_t exponent_mask = 0x7F800000;
/// 1e-12, so that a row of zeros has a scale.
constexpr std::int32_t least_magnitude = 0x2B8CBCCC;
/// 448 is 1.75 * 2^8. This carries into the exponent from any significand above 1.75.
constexpr std::int32_t carry = 0x001FFFFF;
constexpr float top_step = 0x1p-8F;

}  // namespace keel::fp8
