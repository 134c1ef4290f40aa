#include "config/run_file.h"

#include <yaml-cpp/yaml.h>

#include "base/error.h"
#include "base/text.h"
#include "config/settings.h"

namespace keel {
namespace {

constexpr const char* command_line = "the command line";

/// Applies YAML nodes to a RunFile's settings.
class Applier {
 public:
  explicit Applier(RunFile& run) : run_(run), settings_(settings_of(run.config)) {}

  void apply_file(const YAML::Node& root) {
    if (root.IsNull()) return;
    if (!root.IsMap()) {
      throw bad_input("{} is not a run file: it should hold sections such as `model:` and `data:`.",
                      run_.path.string());
    }
    apply_map("", root);
  }

  void apply_override(const std::string& text) {
    from_file_ = false;
    const std::size_t equals = text.find('=');
    if (equals == std::string::npos) {
      throw bad_input("`{}` on the command line is not an override. Write key=value, as in train.steps=10.",
                      printable(text));
    }
    const std::string value = text.substr(equals + 1);
    // Other text stays as typed, so that a path may hold '#' or ': '.
    const bool is_yaml = value == "null" || value.find_first_of("[{\"'") == 0;
    try {
      apply(text.substr(0, equals), is_yaml ? YAML::Load(value) : YAML::Node(value), command_line);
    } catch (const YAML::Exception& error) {
      throw bad_input("`{}` on the command line is not valid YAML: {}.", printable(text), printable(error.msg));
    }
  }

 private:
  void apply_map(const std::string& prefix, const YAML::Node& map) {
    for (const auto& entry : map) {
      const std::string origin =
          from_file_ ? fmt::format("{}:{}", run_.path.string(), entry.first.Mark().line + 1) : command_line;
      apply(prefix + entry.first.Scalar(), entry.second, origin);
    }
  }

  void apply(const std::string& key, const YAML::Node& value, const std::string& origin) {
    const auto setting = std::ranges::find(settings_, key, &Setting::key);
    if (setting != settings_.end()) return apply_value(*setting, value, origin);

    const auto member = std::ranges::find_if(settings_, [&](const Setting& s) { return s.key.starts_with(key + "."); });
    if (member == settings_.end()) throw unknown_key(key, origin);
    if (value.IsMap()) return apply_map(key + ".", value);
    if (!value.IsNull()) {
      throw bad_input("{}: `{}` is a section, not a value. Set one of its keys, such as {}.", origin, key, member->key);
    }
  }

  void apply_value(const Setting& setting, const YAML::Node& node, const std::string& origin) {
    if (from_file_ && !keys_in_file_.emplace(setting.key, origin).second) {
      throw bad_input("{}: {} is already set at {}. Keep one.", origin, setting.key, keys_in_file_[setting.key]);
    }
    if (node.IsNull() && setting.field.unset) {
      setting.field.unset();
      run_.origins.erase(setting.key);
      return;
    }
    SettingValue value{.is_list = !node.IsScalar()};
    if (node.IsScalar()) value.items = {node.Scalar()};
    if (node.IsSequence()) {
      for (const YAML::Node& item : node) value.items.push_back(item.Scalar());
    }
    if (!setting.field.read(value)) {
      const std::string shown = printable(join(value.items, ", "));
      const std::string given = node.IsNull()   ? "empty"
                                : node.IsMap()  ? "a section"
                                : value.is_list ? "[" + shown + "]"
                                                : "`" + shown + "`";
      throw bad_input("{}: {} must be {}, but is {}.", origin, setting.key, setting.field.expects, given);
    }
    run_.origins[setting.key] = origin;
  }

  Error unknown_key(const std::string& key, const std::string& origin) const {
    if (key == "lora" || key.starts_with("lora.")) {
      return bad_input("{}: this version cannot train LoRA adapters. Remove `lora` to train all weights.", origin);
    }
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

  RunFile& run_;
  std::vector<Setting> settings_;
  std::map<std::string, std::string> keys_in_file_;
  bool from_file_ = true;
};

YAML::Node parse_yaml(const fs::path& path) {
  try {
    std::vector<YAML::Node> documents;
    for (const YAML::Node& document : YAML::LoadAll(read_text_file(path))) {
      if (!document.IsNull()) documents.push_back(document);
    }
    if (documents.size() > 1) {
      throw bad_input("{}:{}: a second YAML document starts here. A run file holds one; remove the `---` before it.",
                      path.string(), documents[1].Mark().line + 1);
    }
    return documents.empty() ? YAML::Node() : documents[0];
  } catch (const YAML::Exception& error) {
    throw bad_input("{}:{}: this is not valid YAML: {}. Check the indentation, brackets and quotes there.",
                    path.string(), error.mark.line + 1, printable(error.msg));
  }
}

}  // namespace

std::string RunFile::cite(const std::string& key) const {
  const auto origin = origins.find(key);
  return origin == origins.end() ? key : fmt::format("{} ({})", key, origin->second);
}

RunFile read_run_file(const fs::path& path, const std::vector<std::string>& overrides) {
  RunFile run{.path = path};
  Applier applier(run);
  applier.apply_file(parse_yaml(path));
  for (const std::string& text : overrides) applier.apply_override(text);
  return run;
}

RunFile run_from_overrides(const std::vector<std::string>& overrides) {
  RunFile run;
  Applier applier(run);
  for (const std::string& text : overrides) applier.apply_override(text);
  return run;
}

}  // namespace keel
