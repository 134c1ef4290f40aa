#pragma once

#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "base/error.h"
#include "base/running_calls.h"

namespace keel::python {

namespace py = pybind11;

/// The error for what a user's function has raised. The caller holds the GIL.
Error error_for(const py::error_already_set& raised, const std::string& label);

/// A function in Python, which any thread may call, copy and drop without holding the GIL.
class Function {
 public:
  /// `label` is the user's name for it. The caller holds the GIL.
  Function(py::object function, std::string label, std::shared_ptr<RunningCalls> calls)
      : function_(new py::object(std::move(function)), drop), label_(std::move(label)), calls_(std::move(calls)) {}

  /// `work` gets the function, with the GIL held. No Python object may outlive it.
  template <typename Work>
  auto with_gil(const Work& work) const {
    const RunningCalls::Call running(*calls_, fmt::format("the Python function `{}`", label_), is_brief_);
    const py::gil_scoped_acquire gil;
    try {
      return work(*function_);
    } catch (const py::error_already_set& raised) {
      throw error_for(raised, label_);
    }
  }

  template <typename Result, typename... Arguments>
  Result call(const Arguments&... arguments) const {
    return with_gil([&](const py::object& function) { return function(arguments...).template cast<Result>(); });
  }

  /// One that this one has made, under the same label. The caller holds the GIL.
  Function made(py::object function) const { return {std::move(function), label_, calls_}; }

  /// The same, for one that works on a batch at most. The watchdog bounds its calls from the start.
  Function brief() const {
    Function copy = *this;
    copy.is_brief_ = true;
    return copy;
  }

 private:
  static void drop(py::object* function) {
    const py::gil_scoped_acquire gil;
    delete function;
  }

  std::shared_ptr<py::object> function_;
  std::string label_;
  std::shared_ptr<RunningCalls> calls_;
  bool is_brief_ = false;
};

}  // namespace keel::python
