#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "comm/group.h"

namespace keel {

class Kernels;
class Reporter;

/// A kind of accelerator, which `device` names. Its streams, events, pinned memory and allocator figures come through
/// LibTorch's own interfaces for `type`: a device guard, accelerator hooks and a c10::DeviceAllocator.
struct DeviceKind {
  static constexpr const char* kind = "device";

  at::DeviceType type = at::kPrivateUse1;
  std::string noun = "accelerator";            ///< For messages, such as "GPU".
  std::string visibility_variable;             ///< The one that chooses the devices that a process sees.
  std::vector<std::string> variable_prefixes;  ///< Of variables that ranks on other machines need too.
  bool is_automatic = true;                    ///< `device: auto` may choose it.
  bool has_fp64 = true;                        ///< If not, the loss and the gradient's norm are summed in fp32.

  /// The devices that this process sees. It is called before `open`, and in processes that never call that.
  std::function<int()> count;
  /// Optional. What to do if there are none.
  std::function<std::string()> explain_absence;
  /// Optional. Readies one device, before any other use. A process that only plans opens the first.
  std::function<void(at::Device)> open;
  /// Optional. After the last use of an open device, unless an error of this rank's own ends the process.
  std::function<void()> close;
  /// Collectives on the device's tensors, for which connect_c10d() takes any of LibTorch's back ends. Without it the
  /// device trains alone.
  std::function<std::unique_ptr<Transport>(const Placement&, at::Device)> connect;
  /// Optional. Faster kernels than the portable ones, for a run in that dtype.
  std::function<std::unique_ptr<Kernels>(at::Device, at::ScalarType, Reporter&)> make_kernels;
  /// Optional. Subjects and values for `keel doctor`, of an open device.
  std::function<std::vector<std::pair<std::string, std::string>>()> describe;
  /// Optional. Whether all of `count`'s devices compute in bf16, which `train.precision: auto` then takes. Like
  /// `count`, it is called before `open`.
  std::function<bool()> has_bf16;
  /// Whether `make_kernels` gives kernels that take all that kernels.h calls strided. If not, they get only contiguous
  /// tensors, with no `weight_offset`, `soft_cap` or activation after `quick_gelu`, and the portable ones do the rest.
  bool kernels_take_strides = false;
};

}  // namespace keel
