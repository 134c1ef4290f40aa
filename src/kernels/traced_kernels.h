#pragma once

#include <memory>

#include "base/trace.h"
#include "device/device.h"
#include "kernels/kernels.h"

namespace keel {

/// Records each call of `inner` in `trace`. While it does, it waits for `device` around the call, so that the span is
/// the kernel's own time. Both must outlive the result.
std::unique_ptr<Kernels> make_traced_kernels(std::unique_ptr<Kernels> inner, TraceFile& trace, const Device& device);

}  // namespace keel
