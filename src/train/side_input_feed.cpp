#include "train/side_input_feed.h"

#include <mutex>
#include <sstream>

#include "base/io/held_file.h"
#include "base/parallel.h"
#include "base/text.h"
#include "data/side_inputs/side_input_type.h"

namespace keel {
namespace {

std::vector<PlannedSample> flattened(const std::vector<MicroBatchPlan>& micro_batches) {
  std::vector<PlannedSample> samples;
  for (const MicroBatchPlan& micro_batch : micro_batches)
    samples.insert(samples.end(), micro_batch.begin(), micro_batch.end());
  return samples;
}

/// It throws if the file can be read, but is not the one that the sample was made of.
LoadedInput load_unchanged(const SideInput& input, const SideInputReaders& readers,
                           const std::function<std::string()>& origin) {
  const SideInputReader* reader = find_reader(readers, input.modality);
  if (reader == nullptr) {
    throw bad_input("{}: the sample has a side input of the modality `{}`, but {}.", origin(),
                    printable(input.modality), describe_what_is_taken(readers));
  }
  LoadedInput file = reader->load(input.path);
  if (!file.fault.empty()) return file;
  // A plug-in's samples may have no digest.
  if ((input.digest != 0 && hash64_of_file(input.path) != input.digest) || !file.suits(input)) {
    throw bad_input("{}: the {} {} has changed since the run began. Restore it, or start a new run.", origin(),
                    input.modality, printable(input.path, 1000));
  }
  return file;
}

}  // namespace

SideInputFeed::SideInputFeed(const RankContext& context, SideInputReaders readers, bool reads_files)
    : context_(context), readers_(std::move(readers)), reads_files_(reads_files) {}

SideInputFeed::Loaded SideInputFeed::load(const Dataset& dataset, const std::vector<PlannedSample>& samples) const {
  Loaded loaded;
  std::mutex writing;
  const int threads = std::min(context_.device.threads(), most_decoding_threads);
  parallel_for_each(reads_files_ ? std::ssize(samples) : 0, threads, [&](std::int64_t i, int /*worker*/) {
    for (const SideInput& input : dataset.sample(samples[i].index).side_inputs) {
      const auto origin = [&] { return dataset.origin_of_token(samples[i].index, input.tokens.begin); };
      LoadedInput file = load_unchanged(input, readers_, origin);
      const std::lock_guard lock(writing);
      loaded.data[samples[i].slot].push_back(std::move(file.data));
      if (!file.fault.empty())
        loaded.faults += fmt::format("{} {}: {}\n", samples[i].slot, printable(origin(), 1000), file.fault);
    }
  });
  return loaded;
}

void SideInputFeed::prepare(const Dataset& dataset, std::shared_future<BatchPlanner::SharedPlan> plan) {
  prepared_ = {};
  prepared_plan_.reset();
  prepared_ = std::async(std::launch::async, [this, &dataset, plan = std::move(plan)] {
    prepared_plan_ = plan.get();
    return load(dataset, flattened(prepared_plan_->own));
  });
}

BatchSideData SideInputFeed::take(const Dataset& dataset, BatchPlanner::SharedPlan& plan) {
  if (dataset.side_input_bounds().decoding_bytes == 0) return {};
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
  return std::move(loaded.data);
}

std::set<std::int64_t> SideInputFeed::report_faults(const std::string& of_all_ranks) const {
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
