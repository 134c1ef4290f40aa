#pragma once

#include "train/guards/incident_log.h"
#include "train/guards/trace.h"

namespace keel {

/// Puts what the guards found into words: what happened, where, and what to try.
class IncidentWriter {
 public:
  IncidentWriter(const RunConfig& config, const Trainer& trainer, const Dataset& dataset)
      : config_(config), trainer_(trainer), dataset_(dataset) {}

  /// An update that no loss scale would have saved. With no `fault`, its replay was finite.
  Incident non_finite(std::int64_t step, bool loss_is_finite, const std::optional<Fault>& fault,
                      std::int64_t batch_size) const;
  /// An overflow at a loss scale that may not fall.
  Incident stuck_scale(std::int64_t step, double scale, const std::optional<Fault>& fault) const;
  Incident sliding_scale(std::int64_t step, double from, double to, const std::optional<Fault>& fault) const;
  Incident spike(std::int64_t step, double norm, double usual, const GradientShare& largest) const;

 private:
  const std::vector<ModelBlock>& blocks_of(std::size_t model) const { return trainer_.engine(model).model().blocks; }
  /// An incident whose finding is the fault's place, then `advice`.
  Incident placed(std::int64_t step, const char* kind, const std::string& event, const std::optional<Fault>& fault,
                  const std::string& advice) const;
  std::string origin_of(const Fault::Token& token, const Fault& fault) const;
  std::string name_records(const Fault& fault) const;
  std::string advice_for(const Fault& fault, std::int64_t batch_size) const;

  const RunConfig& config_;
  const Trainer& trainer_;
  const Dataset& dataset_;
};

}  // namespace keel
