#pragma once

#include <cstdint>

#include "base/reporter.h"
#include "report/update_metrics.h"

namespace keel {

/// Follows a run. Every rank's observer hears the same, so all but one usually discard it, as this class does.
class Observer : public Reporter {
 public:
  /// This command ends after update `last_step`.
  virtual void updated(const UpdateMetrics& /*metrics*/, std::int64_t /*last_step*/) {}
  virtual void evaluated(std::int64_t /*step*/, const Evaluation& /*result*/) {}
  /// Text for standard output: what the command was asked for.
  virtual void result(std::string_view /*text*/) {}
};

}  // namespace keel
