#include "cli/check_command.h"

#include <numeric>

#include "base/text.h"
#include "cli/run_commands.h"
#include "compat/batch_arithmetic.h"
#include "config/validation.h"
#include "data/audit/listing.h"
#include "data/batching/batch_order.h"
#include "launch/console.h"
#include "run/inputs.h"
#include "run/plugins/plugins.h"
#include "run/precision.h"
#include "run/settings.h"
#include "train/batch_transformer.h"

namespace keel {
namespace {

/// Unless the run says how many ranks it has, only what holds for any number is checked.
void check_settings(RunFile& run, const Architecture& architecture, Reporter& reporter) {
  const std::optional<std::int64_t> asked = ranks_asked_for(run);
  settle_batch(run, asked);
  RunFile laid_out = run;
  ParallelConfig& parallel = laid_out.config.parallel;
  if (!asked) parallel.shard_within = {};
  const auto ranks = static_cast<int>(
      asked.value_or(parallel.tensor * parallel.pipeline * std::lcm(parallel.context, parallel.expert)));
  const Layout layout = make_layout(laid_out, ranks, ranks);
  check_layout(architecture, run, layout);
  report_idle_settings(run, asked ? layout.shards : 2, reporter);
  if (!asked && ranks > 1)
    reporter.note(fmt::format("The layout takes a multiple of {} ranks. Give -n to check one.", ranks));
}

void transform_first_batch(const RunFile& run, const RunData& data, const Architecture& architecture) {
  const World alone({}, at::kCPU);
  const BatchTransformer transform(run, alone, sequence_length(run.config, architecture), architecture.vocabulary);
  const TrainConfig& train = run.config.train;
  transform(*data.train, BatchOrder(data.train->size(), train.global_batch, data.shuffle, data.seed).batch(1), 1);
}

std::vector<ShownSample> first_samples(const Dataset& data, std::int64_t count, ModelSource& model) {
  const Tokenizer* tokenizer = nullptr;
  // Token ids need no tokenizer.
  if (count > 0) complaint_of([&] { tokenizer = &model.tokenizer(); });
  std::vector<ShownSample> samples;
  for (std::int64_t i = 0; i < std::min(count, data.size()); ++i) samples.push_back(show_sample(data, i, tokenizer));
  return samples;
}

RunAudit audit_data(const RunFile& run, std::int64_t samples, ModelSource& model, Reporter& reporter) {
  RunAudit audit{.is_exhaustive = true};
  const std::string fault = complaint_of([&] {
    RunData data = open_run_data(run, DataUse::train, dataset_options(run.config, model), reporter, audit);
    if (!data.train) return;
    fit_data_to_model(data, run, DataUse::train, model.architecture(), reporter);
    transform_first_batch(run, data, model.architecture());
    // Training also refuses what the saved model's folder could not be made from.
    model.files(data.train->stop_tokens());
    audit.samples = first_samples(*data.train, samples, model);
  });
  if (!fault.empty()) audit.faults.push_back(fault);
  return audit;
}

}  // namespace

ExitStatus run_check(const CheckCommand& command) {
  Console console(stderr);
  RunFile run = import_run(command.request, ImportPurpose::run);
  validate(run);
  load_plugins(run);
  ModelSource model(run, console);
  check_settings(run, model.architecture(), console);
  // The run's device may be on another machine, with its plug-in.
  if (complaint_of([&] { settle_precision(run); }).empty() && precision_was_chosen(run))
    console.note(fmt::format("Here it would train in {}.", describe_precision(run)));
  const RunAudit audit = audit_data(run, command.samples, model, console);
  (command.as_json ? list_audit_as_json : list_audit)(audit, [&](std::string_view text) { console.result(text); });
  if (audit.faults.empty()) {
    console.note("Training accepts this config and its data.");
    return ExitStatus::done;
  }
  const std::int64_t others = std::ssize(audit.faults) - 1;
  throw bad_input("{}{}", audit.faults.front(),
                  others > 0 ? fmt::format(" The listing has {}.", counted(others, "more fault")) : "");
}

}  // namespace keel
