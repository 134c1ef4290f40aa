#pragma once

#include <c10/util/Exception.h>

#include "base/registry.h"

namespace keel {

/// Like call_foreign(), but it lets through the errors of LibTorch's that keel has advice for.
template <typename Work>
decltype(auto) call_foreign_on_tensors(const std::string& culprit, const Work& work) {
  try {
    return work();
  } catch (const c10::NotImplementedError&) {
    throw;
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (...) {
    blame(culprit);
  }
}

}  // namespace keel
