#include "compat/draft.h"

#include <algorithm>

#include "base/text.h"
#include "config/scalars.h"

namespace keel {
void Draft::set(const Assignment& assignment) {
  const SettingKey rival = rival_of(assignment.key);
  make_way(assignment.key, assignment);
  if (!assignment.value.is_null() && !(is_batch_size(rival) && stated(rival) != nullptr)) make_way(rival, assignment);
  entries_.insert({assignment.key, {assignment, Strength::stated}});
}

void Draft::make_way(const std::string& key, const Assignment& newer) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return;
  const auto& [older, strength] = found->second;
  const bool agrees = older.value.is_null() || (key == newer.key && means_the_same(older.value, newer.value));
  if (!agrees && strength == Strength::stated) {
    conflicts_.push_back({key, fmt::format("{} sets {} to {}, but {} sets {} to {}. Make them agree, or remove one.",
                                           older.origin, key, describe(older.value), newer.origin,
                                           key == newer.key ? "it" : newer.key, describe(newer.value))});
  }
  if (!agrees && strength == Strength::yielding)
    remarks_.push_back(fmt::format("{} has no effect: {} overrides it.", older.origin, newer.origin));
  entries_.erase(found);
}

void Draft::set_default(SettingKey key, const Node& node, const std::string& file) {
  if (!takes_defaults || entries_.contains(rival_of(key))) return;
  entries_.insert({key, {{key, node, default_origin + (file.empty() ? "those flags" : file)}, Strength::tool_default}});
}

void Draft::replace_default(SettingKey key, const std::string& text, const std::string& file) {
  if (takes_defaults && stated(key) == nullptr) entries_.erase(key);
  set_default(key, text, file);
}

void Draft::let_yield() {
  for (auto& [key, entry] : entries_) entry.strength = std::min(entry.strength, Strength::yielding);
}

void Draft::stop_yielding() {
  for (auto& [key, entry] : entries_) {
    if (entry.strength == Strength::yielding) entry.strength = Strength::stated;
  }
}

void Draft::drop_if_yielding(SettingKey key) {
  if (entries_.contains(key) && entries_.at(key).strength == Strength::yielding) entries_.erase(key);
}

const Assignment* Draft::stated(SettingKey key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() || found->second.strength == Strength::tool_default ? nullptr
                                                                                     : &found->second.assignment;
}

void Draft::note_omission(const std::string& name, SettingKey key, const std::string& text, const std::string& file) {
  set_default(key, parse_yaml(text, key), file);
  omissions_.push_back({key, parse_yaml(text, key),
                        fmt::format("{} leaves out `{}`", file.empty() ? "DeepSpeed's config" : file, name)});
}

void Draft::fill_only_auto(const std::function<void()>& read) {
  const auto stated_or_rival = [this](const std::string& key) {
    const Assignment* own = stated(SettingKey::unchecked(key));
    return own != nullptr ? own : stated(rival_of(key));
  };
  std::erase_if(omissions_, [&](const Assignment& omitted) { return stated_or_rival(omitted.key) != nullptr; });
  read();
  if (const Assignment* flag = stated("train.precision"); flag != nullptr && disabled_.contains(flag->value.text))
    omissions_.push_back({flag->key, Node::scalar("fp32"), disabled_.at(flag->value.text)});
  for (const Assignment& omitted : omissions_) {
    const Assignment* flag = stated_or_rival(omitted.key);
    if (flag == nullptr || (flag->key == omitted.key && means_the_same(flag->value, omitted.value))) continue;
    conflicts_.push_back(
        {omitted.key,
         fmt::format("{} sets {} to {}, but {}, so DeepSpeed would take {}. Add that key there as \"auto\".",
                     flag->origin, flag->key, describe(flag->value), omitted.origin, describe(omitted.value))});
  }
}

void Draft::report_harmless(const Value& value) {
  const std::string name = "`" + printable(value.name) + "`";
  if (std::ranges::count(harmless_, name) == 0) harmless_.push_back(name);
}

void Draft::report_idle(const Value& value, const std::string& reason) {
  idle_[{value.place.substr(0, value.place.rfind(':')), reason}].push_back("`" + printable(value.name) + "`");
}

RunFile Draft::finish(const std::vector<std::string>& overrides) const {
  RunFile run{.remarks = remarks_};
  for (const auto& [key, entry] : entries_) run.assign(entry.assignment);
  apply_overrides(run, overrides);
  for (const auto& [key, message] : conflicts_) {
    if (!run.is_overridden(SettingKey::unchecked(key)) && !run.is_overridden(rival_of(key)))
      throw bad_input("{}", message);
  }
  // Held-out data that is named takes the place of a share that would otherwise be cut off.
  if (run.is_tools_default("data.split") && (run.is_given("data.eval") || run.is_given("data.test")))
    run.forget("data.split");
  if (run.is_overridden("data.eval") && !run.is_overridden("data.eval_size")) run.forget("data.eval_size");
  for (const auto& step : last_steps_) step(run);
  for (const auto& [where_and_why, names] : idle_) {
    const auto& [file, reason] = where_and_why;
    run.remarks.push_back(fmt::format("{}: {} {} no effect here: {}.", file, join(names, ", "),
                                      names.size() == 1 ? "has" : "have", reason));
  }
  if (!harmless_.empty()) {
    run.note = fmt::format("{} {} no effect on the training: keel has its own loading, kernels, logs and checkpoints.",
                           join(harmless_, ", "), harmless_.size() == 1 ? "has" : "have");
  }
  if (trl_clue) {
    run.note = fmt::format("These are read as TRL's settings, with its defaults, because of {}.{}{}", *trl_clue,
                           run.note.empty() ? "" : " ", run.note);
  }
  return run;
}

bool means_the_same(const Node& a, const Node& b) {
  if (a.kind != b.kind || !std::ranges::equal(a.items, b.items, means_the_same)) return false;
  if (a.is_map() && !std::ranges::equal(a.items, b.items, {}, &Node::key, &Node::key)) return false;
  return a.text == b.text || (parse_real(a.text) && parse_real(a.text) == parse_real(b.text)) ||
         (parse_flag(a.text) && parse_flag(a.text) == parse_flag(b.text));
}

void set_share_of_rate(Draft& draft, SettingKey key, double ratio, const std::string& origin) {
  draft.after_overrides([=](RunFile& run) {
    if (!run.is_given(key)) run.assign(key, Node::scalar(show_real(ratio * run.config.optimizer.lr)), origin);
  });
}

}  // namespace keel
