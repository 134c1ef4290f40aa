#pragma once

#include <map>
#include <memory>
#include <vector>

#include "plan/hardware.h"
#include "plan/rehearsal/costs.h"
#include "plan/rehearsal/ledger.h"

namespace keel {

/// A back end that is being rehearsed. A kernel leaves nothing allocated, so each runs once for each set of shapes
/// and what it took is remembered.
struct RehearsedBackEnd {
  std::unique_ptr<Kernels> kernels;  ///< They take Meta tensors.
  bool is_portable = false;
  bool is_cuda = false;
  Hardware hardware;
  std::map<std::vector<std::int64_t>, Temporaries> seen;
};

/// Adds operations whose work takes `seconds`. A CPU starts each in that time too; an accelerator's host does
/// meanwhile.
void add_operations(Cost& cost, const Hardware& hardware, double operations, double seconds);

/// The back end that `choice` gives on that hardware, with that many threads if it is a CPU.
RehearsedBackEnd rehearsed_back_end(KernelChoice choice, const Hardware& hardware, int threads);

/// Kernels that take each call's workspace from `ledger`, at `location`, and add its estimated time to `cost`.
std::unique_ptr<Kernels> make_metered_kernels(RehearsedBackEnd& back_end, Ledger& ledger, Location location,
                                              Cost& cost);

}  // namespace keel
