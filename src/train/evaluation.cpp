#include "train/evaluation.h"

#include <cmath>
#include <numeric>

#include "checkpoint/checkpoint.h"
#include "report/metrics_log.h"
#include "train/output_folder.h"

namespace keel {

Evaluation evaluate(Engine& engine, const BatchFeed& feed, const Dataset& dataset,
                    std::optional<std::int64_t> most_batches) {
  const std::int64_t end =
      most_batches > 0 ? std::min(dataset.size(), *most_batches * feed.global_batch()) : dataset.size();
  double loss_sum = 0;
  std::int64_t targets = 0;
  for (std::int64_t first = 0; first < end; first += feed.global_batch()) {
    std::vector<std::int64_t> samples(std::min(feed.global_batch(), dataset.size() - first));
    std::iota(samples.begin(), samples.end(), first);
    const FedBatch batch = feed.feed(dataset, samples, 0);
    loss_sum += engine.evaluate(batch.workload);
    targets += batch.workload.targets;
  }
  return {loss_sum / static_cast<double>(std::max<std::int64_t>(targets, 1)), targets};
}

void evaluate_run(const RankContext& context, bool untrained) {
  const auto& [run, placement, device, world, observer, liveness] = context;
  const RunConfig& config = run.config;
  const Layout layout = agree_on_layout(context);
  const std::optional<Checkpoint> checkpoint =
      untrained ? std::nullopt : open_newest_checkpoint(config.output.dir, world, observer);
  std::optional<ModelSource> model;
  std::optional<PretrainedWeights> weights;
  std::unique_ptr<Dataset> dataset;
  first_rank_first(world, [&] {
    model.emplace(run, observer);
    check_layout(model->architecture(), run, layout);
    if (checkpoint) require_same_model(*checkpoint, model->config());
    if (!checkpoint && config.model.init == Init::pretrained) weights = model->weights();
    dataset = open_data_for(context, DataUse::evaluate, *model).eval;
    if (!dataset) throw bad_input("{}: there is no validation data. Give some, as in data.eval=FILE.", run.name);
  });
  require_same_inputs(world, config, {dataset.get()},
                      {{model_config_key, model->config().fingerprint()},
                       {initial_weights_key, weights ? weights->fingerprint() : ""}});
  for (const std::string& remark : run.remarks) observer.warn(remark);
  observer.note("Evaluating " + (checkpoint ? checkpoint->folder().string() : "the untrained " + config.model.path));

  Engine engine(build_model(model->architecture(), layout, world.rank(), config.model), config, layout, world, device,
                nullptr, sequence_length(config, model->architecture()));
  engine.watch(liveness);
  load_state(context, checkpoint, weights, engine.state());
  const BatchFeed feed(context, engine, sequence_length(config, model->architecture()), dataset->longest(),
                       model->media_formats());
  const Evaluation result = evaluate(engine, feed, *dataset, config.eval.batches);
  observer.result(fmt::format(R"({{"step": {}, "eval_loss": {}, "perplexity": {}, "labelled_tokens": {}}})"
                              "\n",
                              checkpoint ? checkpoint->label().position.step : 0, json_number(result.loss),
                              json_number(std::exp(result.loss)), result.labelled_tokens));
}

}  // namespace keel
