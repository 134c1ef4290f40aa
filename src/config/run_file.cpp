#include "config/run_file.h"

#include "base/error.h"
#include "base/text.h"
#include "config/settings.h"

namespace keel {
namespace {

/// Walks sections down to their settings.
class Flattener {
 public:
  /// With no `file`, the values are the command line's.
  explicit Flattener(std::string file) : file_(std::move(file)), settings_(settings_of(defaults_)) {}

  void add(const std::string& key, const Node& value) { add(key, value, value.line); }

  void add(const std::string& key, const Node& value, int line) {
    const std::string origin = file_.empty() ? command_line_origin : fmt::format("{}:{}", file_, line);
    if (key == "parallel" && value.text == "auto") return add("parallel.auto", Node::scalar("true"), value.line);
    const bool opens = key == open_section_of(key) && value.is_map();
    const bool is_setting = std::ranges::count(settings_, key, &Setting::key) > 0 || !open_section_of(key).empty();
    if (is_setting && !opens) {
      const auto earlier = std::ranges::find(assignments_, key, &Assignment::key);
      if (earlier != assignments_.end())
        throw bad_input("{}: {} is already set at {}. Keep one.", origin, printable(key), earlier->origin);
      assignments_.push_back({key, value, origin});
      return;
    }
    const auto member = std::ranges::find_if(settings_, [&](const Setting& s) { return s.key.starts_with(key + "."); });
    if (member == settings_.end() && !opens) throw unknown_key(key, origin);
    if (!value.is_map() && !value.is_null()) {
      throw bad_input("{}: `{}` is a section, not a value. Set one of its keys, such as {}.", origin, key, member->key);
    }
    for (const Node& item : value.items) add(key + "." + item.key, item);
  }

  const std::vector<Assignment>& assignments() const { return assignments_; }

 private:
  Error unknown_key(const std::string& key, const std::string& origin) const {
    const std::size_t dot = key.find('.');
    const std::string leaf = key.substr(dot + 1);
    std::vector<std::string> known;
    std::vector<std::string> same_leaf;
    for (const Setting& setting : settings_) {
      known.push_back(dot == std::string::npos ? setting.key.substr(0, setting.key.find('.')) : setting.key);
      if (setting.key.ends_with("." + leaf)) same_leaf.push_back(setting.key);
    }
    return bad_input("{}: unknown key `{}`. Did you mean `{}`?", origin, printable(key),
                     nearest(key, same_leaf.empty() ? known : same_leaf));
  }

  std::string file_;
  RunConfig defaults_;
  std::vector<Setting> settings_;
  std::vector<Assignment> assignments_;
};

Field field_of(RunConfig& config, const std::string& key) {
  const std::vector<Setting> settings = settings_of(config);
  const auto setting = std::ranges::find(settings, key, &Setting::key);
  if (setting == settings.end()) throw std::logic_error("there is no setting " + key);
  return setting->field;
}

}  // namespace

std::string RunFile::cite(SettingKey setting) const {
  const std::string key = setting;
  const auto origin = origins.find(key);
  return origin == origins.end() ? key : fmt::format("{} ({})", key, origin->second);
}

void RunFile::assign(const Assignment& assignment) {
  const auto& [key, value, origin] = assignment;
  if (const std::string section(open_section_of(key)); !section.empty() && section != key) {
    assign({section, Node::map().set(key.substr(section.size() + 1), value), origin});
    origins[key] = origin;
    return;
  }
  const Field field = field_of(config, key);
  if (value.is_null() && field.unset) {
    field.unset();
    origins.erase(key);
    return;
  }
  bool is_valid = false;
  try {
    is_valid = field.read(value);
  } catch (const Error& error) {
    throw bad_input("{}: {}: {}", origin, key, error.what());
  }
  if (!is_valid) throw bad_input("{}: {} must be {}, but is {}.", origin, key, field.expects, describe(value));
  origins[key] = origin;
}

void RunFile::take_defaults(const std::vector<std::string>& overrides, const std::string& entry) {
  for (const std::string& text : overrides) {
    for (const auto& [key, value, origin] : read_override(text)) {
      if (!origins.contains(key)) assign({key, value, default_origin + entry});
    }
  }
}

void RunFile::forget(SettingKey key) {
  RunConfig defaults;
  assign(key, parse_yaml(field_of(defaults, key).show(), key), "");
  origins.erase(key);
}

void RunFile::report_remarks(Reporter& reporter) const {
  if (!note.empty()) reporter.note(note);
  for (const std::string& remark : remarks) reporter.warn(remark);
}

std::vector<Assignment> read_assignments(const Node& root, const std::string& file) {
  if (!root.is_map() && !root.is_null()) {
    throw bad_input("{} is not a run file: it should hold sections such as `model:` and `data:`.", file);
  }
  Flattener flattener(file);
  for (const Node& member : root.items) flattener.add(member.key, member);
  return flattener.assignments();
}

std::vector<Assignment> read_override(const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string::npos) {
    throw bad_input("`{}` on the command line is not an override. Write key=value, as in train.steps=10.",
                    printable(text));
  }
  const std::string value = text.substr(equals + 1);
  // Other text stays as typed, so that a path may hold '#' or ': '.
  const bool is_yaml = value == "null" || value.find_first_of("[{\"'") == 0;
  Flattener flattener("");
  flattener.add(
      text.substr(0, equals),
      is_yaml ? parse_yaml(value, fmt::format("`{}` on the command line", printable(text))) : Node::scalar(value));
  return flattener.assignments();
}

SettingKey rival_of(const std::string& key) {
  for (const auto& [first, second] : {Keyed<SettingKey>{"train.steps", "train.epochs"},
                                      {"train.global_batch", "train.accumulation"},
                                      {"schedule.warmup", "schedule.warmup_ratio"},
                                      {"data.split", "data.eval_size"},
                                      {"launch.include", "launch.exclude"}}) {
    if (SettingKey::unchecked(key) == first) return second;
    if (SettingKey::unchecked(key) == second) return first;
  }
  return SettingKey::unchecked("");
}

bool is_batch_size(const std::string& key) { return key == "train.global_batch" || key == "train.accumulation"; }

void apply_overrides(RunFile& run, const std::vector<std::string>& overrides) {
  for (const std::string& text : overrides) {
    for (const Assignment& given : read_override(text)) {
      const SettingKey rival = rival_of(given.key);
      if (!given.value.is_null() && run.is_given(rival) && run.origins.at(rival) != given.origin) run.forget(rival);
      run.assign(given);
    }
  }
  if (!run.config.parallel.automatic || !run.is_overridden("parallel.auto")) return;
  for (const SettingKey axis :
       SettingKeys{"parallel.tensor", "parallel.sequence", "parallel.pipeline", "parallel.interleave",
                   "parallel.context", "parallel.expert", "parallel.zero", "parallel.shard_within"}) {
    if (!run.is_overridden(axis)) run.forget(axis);
  }
}

RunFile run_from_overrides(const std::vector<std::string>& overrides) {
  RunFile run;
  apply_overrides(run, overrides);
  return run;
}

}  // namespace keel
