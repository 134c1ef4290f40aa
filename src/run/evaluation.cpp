#include "run/evaluation.h"

#include <cmath>

#include "checkpoint/checkpoint.h"
#include "report/metrics_log.h"
#include "run/admission.h"
#include "run/precision.h"
#include "run/same_inputs.h"
#include "train/evaluation.h"
#include "train/load_state.h"
#include "train/output/output_folder.h"

namespace keel {

void evaluate_run(RunFile& run, const RankContext& context, bool untrained) {
  const World& world = context.world;
  Observer& observer = context.observer;
  const RunConfig& config = run.config;
  const std::optional<Checkpoint> checkpoint =
      untrained ? std::nullopt : open_newest_checkpoint(config.output.dir, world, observer);
  const bool needs_initial_weights = !checkpoint && config.model.init == Init::pretrained;
  PreparedRun prepared(run, observer, /*starts_anew=*/untrained);
  std::optional<PretrainedWeights> weights;
  prepare_on_ranks(prepared, context, DataUse::evaluate, [&] {
    if (checkpoint) require_same_model(*checkpoint, prepared.model().config(), run);
    if (needs_initial_weights && !prepared.model().saved()) weights = prepared.model().weights();
  });
  ModelSource& model = prepared.model();
  const RunData& data = prepared.data();
  const Layout& layout = prepared.layout();
  if (needs_initial_weights && world.any(model.saved().has_value())) {
    world.together([&] {
      if (!model.saved())
        throw bad_input("{} is a checkpoint only on other machines. Give them all the same.", config.model.path);
    });
    // The ranks share out its verification.
    const Checkpoint saved = model.saved()->open(world, observer);
    world.together([&] { weights = model.weights(saved); });
  }
  require_same_inputs(
      world, config, {data.eval.get()},
      {{model_config_key, model.config().fingerprint()}, {initial_weights_key, weights ? weights->fingerprint() : ""}});
  plan_evaluation(prepared, context);
  run.report_remarks(observer);
  observer.note(fmt::format("Evaluating {} in {}",
                            checkpoint ? checkpoint->folder().string() : "the untrained " + config.model.path,
                            describe_precision(run)));

  Engine engine(build_model(model.architecture(), layout, world.rank(), config.model), config, layout, world,
                context.device, nullptr, prepared.seq_length());
  engine.watch(context.liveness);
  load_state(context, checkpoint, weights, engine.state());
  const BatchFeed feed(context, engine, prepared.seq_length(), longest_sample(data), data.side_inputs);
  const Evaluation result = evaluate(engine, feed, *data.eval, config.eval.batches);
  observer.result(fmt::format(R"({{"step": {}, {}, "perplexity": {}, "labelled_tokens": {}}})"
                              "\n",
                              checkpoint ? checkpoint->label().position.step : 0, json_members("eval", result),
                              json_number(std::exp(result.loss)), result.labelled_tokens));
}

}  // namespace keel
