#include "python/entries.h"

#include "data/audited_dataset.h"
#include "keel/keel.h"
#include "methods/grpo/reward.h"
#include "nn/head/losses.h"

namespace keel::python {
namespace {

TokenFunction of_tokens(const Function& function) {
  return [function = function.brief()](const LogitChunk& chunk) {
    return function.call<Tensor>(chunk.logits, chunk.targets);
  };
}

py::object to_python(const Sample& sample) {
  return py::module_::import("keel").attr("Sample")(sample.tokens, sample.targets, sample.document_starts,
                                                    py::cast(Sample(sample)));
}

Sample from_python(const py::handle& given) {
  const py::object rest = given.attr("_rest");
  Sample sample = rest.is_none() ? Sample() : rest.cast<Sample>();
  sample.tokens = given.attr("tokens").cast<std::vector<TokenId>>();
  sample.targets = given.attr("targets").cast<std::vector<TokenId>>();
  sample.document_starts = given.attr("document_starts").cast<std::vector<std::int32_t>>();
  return sample;
}

/// Records wait in a file for keel's own reader.
std::unique_ptr<Dataset> open_records(const DataRequest& request, const std::string& file) {
  DataSource source = request.source;
  source.path = file;
  return open_dataset(source, request.settings, request.reporter, request.audit);
}

}  // namespace

void add_loss(Registry& registry, const std::string& name, const Function& loss) {
  registry.add(name, Loss{of_tokens(loss)});
}

void add_metric(Registry& registry, const std::string& name, const Function& metric) {
  registry.add(name, Metric{of_tokens(metric)});
}

void add_dataset(Registry& registry, const std::string& name, const Function& open) {
  const auto provide = [open](const DataRequest& request) {
    std::optional<std::string> file;
    std::int64_t size = 0;
    // The file lasts as long as this does.
    const Function opened = open.with_gil([&](const py::object& function) {
      const py::object source = function(request.source.path, request.settings.samples_wanted);
      file = source.attr("file").cast<std::optional<std::string>>();
      size = source.attr("size").cast<std::int64_t>();
      return open.made(source.attr("sample"));
    });
    if (file) return open_records(request, *file);
    return make_dataset(request, size, [opened](std::int64_t index) {
      return opened.with_gil([&](const py::object& sample) { return from_python(sample(index)); });
    });
  };
  registry.add(name, DatasetProvider{provide});
}

void add_batch(Registry& registry, const std::string& name, const Function& transform) {
  const auto apply = [transform = transform.brief()](std::vector<Sample>& samples, const BatchContext& context) {
    transform.with_gil([&](const py::object& function) {
      py::list given;
      for (const Sample& sample : samples) given.append(to_python(sample));
      const py::object made = function(given, context.step, context.random_key);
      samples.clear();
      for (const py::handle& sample : made) samples.push_back(from_python(sample));
    });
  };
  registry.add(name, BatchTransform{apply});
}

void add_reward(Registry& registry, const std::string& name, const Function& reward) {
  const auto of_group = [reward](const std::vector<RewardInput>& answers, double timeout) {
    return reward.with_gil([&](const py::object& function) {
      py::list texts;
      py::list ids;
      for (const RewardInput& answer : answers) {
        // An answer may end in half a character.
        texts.append(py::bytes(answer.completion));
        ids.append(answer.completion_ids);
      }
      const RewardInput& first = answers.front();
      return function(py::bytes(first.prompt), texts, ids, first.record, first.step, timeout)
          .cast<std::vector<std::optional<double>>>();
    });
  };
  const auto fields = reward.with_gil(
      [](const py::object& function) { return function.attr("fields").cast<std::vector<std::string>>(); });
  registry.add(name, RewardKind{[=](const Options& /*entry*/) { return Reward{nullptr, fields, of_group}; }});
}

void add_callback(Registry& registry, const std::string& name, const Function& callback) {
  const auto stops = std::make_shared<bool>(false);
  Callbacks callbacks{.should_stop = [stops] { return *stops; }};
  callbacks.on_update = [=](const UpdateMetrics& update) {
    *stops |= callback.with_gil([&](const py::object& function) {
      using namespace py::literals;
      const py::dict metrics("step"_a = update.step, "loss"_a = update.loss, "grad_norm"_a = update.grad_norm,
                             "lr"_a = update.lr, "tokens"_a = update.tokens, "seconds"_a = update.seconds,
                             "skipped"_a = update.skipped);
      metrics.attr("update")(update.statistics);
      return function(metrics).cast<bool>();
    });
  };
  callbacks.on_evaluation = [=](std::int64_t step, const Evaluation& result) {
    *stops |= callback.with_gil([&](const py::object& function) {
      using namespace py::literals;
      const py::dict metrics("step"_a = step, "eval_loss"_a = result.loss);
      for (const auto& [metric, value] : result.metrics) metrics[py::str("eval_" + metric)] = value;
      return function(metrics).cast<bool>();
    });
  };
  registry.add(name, callbacks);
}

}  // namespace keel::python
