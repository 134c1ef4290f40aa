#include "run/evaluation.h"

#include <cmath>
#include <numeric>

#include "checkpoint/checkpoint.h"
#include "report/metrics_log.h"
#include "run/precision.h"
#include "train/output/output_folder.h"

namespace keel {

Evaluation evaluate(Engine& engine, const BatchFeed& feed, const Dataset& dataset,
                    std::optional<std::int64_t> most_batches) {
  const std::int64_t end =
      most_batches > 0 ? std::min(dataset.size(), *most_batches * feed.global_batch()) : dataset.size();
  const Statistics& statistics = engine.model().statistics;
  double loss_sum = 0;
  std::vector<double> sums(statistics.size());
  BatchCounts counts;
  for (std::int64_t first = 0; first < end; first += feed.global_batch()) {
    std::vector<std::int64_t> samples(std::min(feed.global_batch(), dataset.size() - first));
    std::iota(samples.begin(), samples.end(), first);
    const auto transformed = feed.transformer()(dataset, samples, 0);
    const FedBatch batch = feed.feed(*transformed, samples, 0);
    const BatchTotals totals = engine.evaluate(batch.workload);
    loss_sum += totals.loss_sum;
    std::ranges::transform(sums, totals.sums, sums.begin(), std::plus());
    counts.samples += batch.workload.samples;
    counts.tokens += batch.workload.tokens;
    counts.targets += batch.workload.targets;
  }
  return {.loss = loss_sum / static_cast<double>(std::max<std::int64_t>(counts.targets, 1)),
          .metrics = statistics.values(sums, counts, Purpose::evaluate),
          .labelled_tokens = counts.targets};
}

void evaluate_run(const RankContext& context, bool untrained,
                  const std::function<void(const Architecture&, const RunData&)>& settle_micro_batch) {
  const auto& [run, placement, device, world, observer, liveness] = context;
  const RunConfig& config = run.config;
  const Layout layout = agree_on_layout(context);
  const std::optional<Checkpoint> checkpoint =
      untrained ? std::nullopt : open_newest_checkpoint(config.output.dir, world, observer);
  std::optional<ModelSource> model;
  std::optional<PretrainedWeights> weights;
  RunData data;
  const bool needs_initial_weights = !checkpoint && config.model.init == Init::pretrained;
  first_rank_first(world, [&] {
    model.emplace(run, observer, /*starts_anew=*/untrained);
    check_layout(model->architecture(), run, layout);
    if (checkpoint) require_same_model(*checkpoint, model->config(), run);
    if (needs_initial_weights && !model->saved()) weights = model->weights();
    data = open_data_for(context, DataUse::evaluate, *model);
    if (!data.eval) throw bad_input("{}: there is no validation data. Give some, as in data.eval=FILE.", run.name);
  });
  if (needs_initial_weights && world.any(model->saved().has_value())) {
    world.together([&] {
      if (!model->saved())
        throw bad_input("{} is a checkpoint only on other machines. Give them all the same.", config.model.path);
    });
    // The ranks share out its verification.
    const Checkpoint saved = model->saved()->open(world, observer);
    world.together([&] { weights = model->weights(saved); });
  }
  require_same_inputs(world, config, {data.eval.get()},
                      {{model_config_key, model->config().fingerprint()},
                       {initial_weights_key, weights ? weights->fingerprint() : ""}});
  settle_micro_batch(model->architecture(), data);
  run.report_remarks(observer);
  observer.note(fmt::format("Evaluating {} in {}",
                            checkpoint ? checkpoint->folder().string() : "the untrained " + config.model.path,
                            describe_precision(run)));

  Engine engine(build_model(model->architecture(), layout, world.rank(), config.model), config, layout, world, device,
                nullptr, sequence_length(config, model->architecture()));
  engine.watch(liveness);
  load_state(context, checkpoint, weights, engine.state());
  const BatchFeed feed(context, engine, sequence_length(config, model->architecture()), longest_sample(data),
                       model->side_input_readers());
  const Evaluation result = evaluate(engine, feed, *data.eval, config.eval.batches);
  observer.result(fmt::format(R"({{"step": {}, {}, "perplexity": {}, "labelled_tokens": {}}})"
                              "\n",
                              checkpoint ? checkpoint->label().position.step : 0, json_members("eval", result),
                              json_number(std::exp(result.loss)), result.labelled_tokens));
}

}  // namespace keel
