#pragma once

#include <c10/util/Exception.h>

#include "base/error.h"
#include "base/registry.h"

namespace keel {

/// Like call_foreign(), for code that a plan also runs on tensors that have no values.
template <typename Work>
decltype(auto) call_foreign_on_tensors(const std::string& culprit, const Work& work) {
  try {
    return work();
  } catch (const c10::NotImplementedError& error) {
    const std::string message = error.what_without_backtrace();
    const std::size_t name = message.find("aten::");
    if (culprit.empty() || name == std::string::npos || message.find("Meta") == std::string::npos) blame(culprit);
    const std::string operation = message.substr(name, message.find_first_of("' :", name + 6) - name);
    throw bad_input("{} cannot be planned: {}.", culprit,
                    operation == "aten::_local_scalar_dense"
                        ? "it reads a tensor's value, as item() does. Keep the value in a tensor"
                        : fmt::format("the shape of the result of {} is not known. Use other operations", operation));
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (...) {
    blame(culprit);
  }
}

}  // namespace keel
