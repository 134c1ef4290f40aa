#include "train/media_feed.h"

#include <mutex>
#include <sstream>

#include "base/io/held_file.h"
#include "base/parallel.h"
#include "base/text.h"
#include "data/media/pixels.h"

namespace keel {
namespace {

std::vector<PlannedSample> flattened(const std::vector<MicroBatchPlan>& micro_batches) {
  std::vector<PlannedSample> samples;
  for (const MicroBatchPlan& micro_batch : micro_batches)
    samples.insert(samples.end(), micro_batch.begin(), micro_batch.end());
  return samples;
}

}  // namespace

MediaFeed::MediaFeed(const RankContext& context, MediaFormats formats, bool runs_towers)
    : context_(context), formats_(std::move(formats)), runs_towers_(runs_towers) {}

MediaFeed::Loaded MediaFeed::load(const Dataset& dataset, const std::vector<PlannedSample>& samples) const {
  Loaded loaded;
  std::mutex writing;
  const int threads = std::min(context_.device.threads(), most_decoding_threads);
  parallel_for_each(runs_towers_ ? std::ssize(samples) : 0, threads, [&](std::int64_t i, int /*worker*/) {
    for (const Medium& medium : dataset.sample(samples[i].index).media) {
      Decoded decoded = decode_medium(medium.path, medium.kind, formats_.at(medium.kind));
      // A plug-in's samples may have no digest.
      if (decoded.fault.empty() && medium.digest != 0 && hash64_of_file(medium.path) != medium.digest) {
        throw bad_input("{}: the {} {} has changed since the run began. Restore it, or start a new run.",
                        dataset.origin_of_token(samples[i].index, medium.tokens.begin), name_of(medium.kind),
                        printable(medium.path, 1000));
      }
      const std::lock_guard lock(writing);
      loaded.pixels[samples[i].slot].push_back(std::make_shared<const Pixels>(std::move(decoded.pixels)));
      if (decoded.fault.empty()) continue;
      loaded.faults +=
          fmt::format("{} {}: {}\n", samples[i].slot,
                      printable(dataset.origin_of_token(samples[i].index, medium.tokens.begin), 1000), decoded.fault);
    }
  });
  return loaded;
}

void MediaFeed::prepare(const Dataset& dataset, std::shared_future<BatchPlanner::SharedPlan> plan) {
  prepared_ = {};
  prepared_plan_.reset();
  prepared_ = std::async(std::launch::async, [this, &dataset, plan = std::move(plan)] {
    prepared_plan_ = plan.get();
    return load(dataset, flattened(prepared_plan_->own));
  });
}

BatchPixels MediaFeed::take(const Dataset& dataset, BatchPlanner::SharedPlan& plan) {
  if (dataset.decoding_bytes() == 0) return {};
  Loaded loaded;
  const auto finish_loading = [&] {
    // One batch at a time, so that no more threads decode than a plan counts.
    if (prepared_.valid()) prepared_.wait();
    loaded = prepared_.valid() && prepared_plan_ == plan ? prepared_.get() : load(dataset, flattened(plan->own));
    return loaded.faults;
  };
  // Ranks that share a sample find the same fault in it.
  const auto merge = [](const std::vector<std::string>& faults) {
    const std::set<std::string> distinct(faults.begin(), faults.end());
    return join({distinct.begin(), distinct.end()}, "");
  };
  if (const std::set<std::int64_t> slots = report_faults(context_.world.confer(finish_loading, merge));
      !slots.empty()) {
    BatchPlan smaller = *plan;
    for (const std::int64_t slot : slots) smaller.leave_out(slot);
    plan = std::make_shared<const BatchPlan>(std::move(smaller));
  }
  return std::move(loaded.pixels);
}

std::set<std::int64_t> MediaFeed::report_faults(const std::string& of_all_ranks) const {
  std::map<std::int64_t, std::string> faults;
  std::istringstream lines(of_all_ranks);
  std::int64_t at = 0;
  for (std::string fault; std::getline(lines >> at >> std::ws, fault);) faults.emplace(at, fault);
  std::set<std::int64_t> slots;
  for (const auto& [slot, fault] : faults) {
    if (context_.run.config.data.unusable == Unusable::refuse) {
      throw SharedError(ExitStatus::bad_input,
                        fault + ", though it was whole when the run began. Restore it, or set data.unusable to skip.");
    }
    context_.observer.warn(fault + ", though it was whole when the run began. Its sample is left out of this batch.");
    slots.insert(slot);
  }
  return slots;
}

}  // namespace keel
