#include "kernels/cpu/gemm/stage.h"

#include <cstring>

namespace keel::cpu {

void widen_rows(Array from, Index stride, Index rows, Index width, Rows to) {
  const RowOps& ops = row_ops();
  for (Index row = 0; row < rows; ++row) ops.widen(from + row * stride, to[row], width);
}

Rows as_fp32_rows(Array from, Index stride, Index rows, Index width, float* scratch) {
  if (from.is_fp32()) return {from.floats(), stride};
  widen_rows(from, stride, rows, width, {scratch, width});
  return {scratch, width};
}

Rows pair_along_rows(Array from, Index stride, Index rows, Index width, float* scratch) {
  const Rows pairs{scratch, divide_up(width, 2)};
  for (Index row = 0; row < rows; ++row) {
    pairs[row][pairs.stride - 1] = 0;
    std::memcpy(pairs[row], (from + row * stride).data, width * from.element_bytes());
  }
  return pairs;
}

Rows pair_across_rows(Array from, Index stride, Index rows, Index width, float* scratch) {
  row_ops().pair(from, stride, rows, width, {scratch, width});
  return {scratch, width};
}

Rows as_pair_rows(Array from, Index stride, Index rows, Index width, float* scratch) {
  const bool is_in_pairs =
      width % 2 == 0 && stride % 2 == 0 && reinterpret_cast<std::uintptr_t>(from.data) % alignof(float) == 0;
  return is_in_pairs ? Rows{from.floats(), stride / 2} : pair_along_rows(from, stride, rows, width, scratch);
}

const float* Stage::read_start(Array array) {
  if (!array || array.is_fp32()) return array.floats();
  float* slot = take_slot({});
  ops_.widen(array, slot, size());
  return slot;
}

float* Stage::write(const StridedArray& array) {
  if (!array) return nullptr;
  const Array destination = array.at(span_.begin);
  return destination.is_fp32() ? destination.floats() : take_slot(destination);
}

float* Stage::change(const StridedArray& array) {
  float* values = write(array);
  if (array && !array.start.is_fp32()) ops_.widen(array.at(span_.begin), values, size());
  return values;
}

void Stage::flush() {
  for (Index slot = 0; slot < used_; ++slot) {
    if (destinations_[slot]) ops_.narrow(scratch_ + slot * size(), destinations_[slot], size());
  }
  used_ = 0;
}

float* Stage::take_slot(Array destination) {
  destinations_.at(used_) = destination;
  return scratch_ + used_++ * size();
}

}  // namespace keel::cpu
