// train() of keel/keel.h.
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "config/settings.h"
#include "keel/keel.h"
#include "launch/console.h"
#include "launch/environment.h"
#include "launch/jobs.h"
#include "launch/stop_request.h"
#include "train/output/new_run_advice.h"

namespace keel {
namespace {

/// Carries the run to the copies of the program that become its ranks.
constexpr const char* run_variable = "KEEL_RUN";
constexpr const char* program_origin = "the program's RunConfig";

/// A list of [key, value as YAML, origin] for each setting that the program gives.
Node list_settings(RunConfig config) {
  RunConfig defaults;
  const std::vector<Setting> usual = settings_of(defaults);
  Node list = Node::list();
  for (std::size_t i = 0; const Setting& setting : settings_of(config)) {
    const std::string value = setting.field.show();
    const auto given = config.given.find(setting.key);
    if (value == usual[i++].field.show() && (given == config.given.end() || value == "\"\"")) continue;
    const std::string origin = given == config.given.end() ? program_origin : given->second;
    list.items.push_back(Node::list({Node::string(setting.key), Node::string(value), Node::string(origin)}));
  }
  return list;
}

/// The settings pass the checks that a run file's do.
RunFile run_of(const Node& settings) {
  RunFile run{.name = program_origin};
  for (const Node& setting : settings.items) {
    const std::string& key = setting.items.at(0).text;
    run.assign({key, parse_yaml(setting.items.at(1).text, key), setting.items.at(2).text});
  }
  return run;
}

/// Hands events to the callbacks. One that throws ends the run as a request to stop does, so no work is lost and no
/// rank is left waiting.
class CallbackObserver final : public Observer {
 public:
  explicit CallbackObserver(const Callbacks& callbacks) : callbacks_(callbacks) {}

  void note(std::string_view text) override {
    callbacks_.on_note ? call(callbacks_.on_note, text) : console_.note(text);
  }
  void warn(std::string_view text) override {
    callbacks_.on_warning ? call(callbacks_.on_warning, text) : console_.warn(text);
  }
  void evaluated(std::int64_t step, const Evaluation& result) override { call(callbacks_.on_evaluation, step, result); }

  void updated(const UpdateMetrics& metrics, std::int64_t /*last_step*/) override {
    call(callbacks_.on_update, metrics);
    bool stops = false;
    call(std::function<void()>([&] { stops = callbacks_.should_stop && callbacks_.should_stop(); }));
    // Whether this process is a rank or their supervisor, that is how it is told.
    if ((stops || thrown_) && !std::exchange(has_asked_to_stop_, true)) std::raise(SIGUSR1);
  }

  void rethrow() const {
    if (thrown_) std::rethrow_exception(thrown_);
  }

 private:
  template <typename Callback, typename... Arguments>
  void call(const Callback& callback, const Arguments&... arguments) {
    try {
      if (callback && !thrown_) callback(arguments...);
    } catch (...) {
      thrown_ = std::current_exception();
    }
  }

  const Callbacks& callbacks_;
  Console console_{stdout};
  std::exception_ptr thrown_;
  bool has_asked_to_stop_ = false;
};

class HandedRun {
 public:
  explicit HandedRun(const Node& settings) { ::setenv(run_variable, to_json(settings).c_str(), 1); }
  HandedRun(const HandedRun&) = delete;
  HandedRun& operator=(const HandedRun&) = delete;
  ~HandedRun() { ::unsetenv(run_variable); }
};

}  // namespace

void train(const RunConfig& config, const Callbacks& callbacks, const Registration& entries) {
  const std::optional<std::string> handed = is_supervised() ? environment_variable(run_variable) : std::nullopt;
  const Node settings = handed ? parse_yaml(*handed, run_variable) : list_settings(config);
  RankJob job = training_job([&] { return run_of(settings); }, entries);
  if (handed) std::exit(static_cast<int>(run_job(job, {})));

  const SignalKeeper signals;
  const HandedRun for_ranks(settings);
  CallbackObserver observer(callbacks);
  std::optional<Error> error;
  job.display = {&observer, [&](const Error& fault) { error = fault; }};
  run_job(job, own_arguments());
  observer.rethrow();
  if (error) throw Error(*error);
}

}  // namespace keel
