#include "data/datasets/dataset_card.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "config/node.h"
#include "config/scalars.h"
#include "data/datasets/file_kinds.h"
#include "data/datasets/local_files.h"
#include "data/formats/text_stream.h"

namespace keel {
namespace {

constexpr std::size_t most_card_bytes = 16 << 20;

/// Empty if there is no such file.
std::string text_in(const FileTree& tree, const std::string& path) {
  std::string text;
  if (std::ranges::count(tree.paths, path) > 0) TextStream(tree.locate(path)).append_to(text, most_card_bytes);
  return text;
}

/// The YAML between a card's first two lines of "---", on the lines that it has in the file.
std::string front_matter(const std::string& card) {
  std::string yaml;
  bool is_inside = false;
  for (const std::string& line : split(card, '\n')) {
    const bool is_rule = trim_end(line) == "---";
    if (is_inside && is_rule) return yaml;
    if (!is_inside && !is_rule && !is_blank(line)) break;
    yaml += (is_inside ? line : "") + "\n";
    is_inside = is_inside || is_rule;
  }
  return "";
}

/// The list of subsets in a card, which `datasets` calls configs.
class Card {
 public:
  Card(const FileTree& tree, const std::string& name) : name_(name) {
    std::ranges::copy_if(tree.paths, std::back_inserter(paths_), is_data_path);
    for (const std::string file : {".huggingface.yaml", "README.md"}) {
      const std::string yaml = file == "README.md" ? front_matter(text_in(tree, file)) : text_in(tree, file);
      if (!subsets_.empty() || yaml.find("configs") == std::string::npos) continue;
      origin_ = fs::path(name) / file;
      const Node card = parse_yaml(yaml, origin_);
      const Node* configs = card.find("configs");
      if (configs == nullptr || configs->is_null()) continue;
      if (!configs->is_list())
        throw fault(*configs, "`configs` must be a list. Start each subset with `- config_name:`");
      // Old cards list bare names, which say nothing of the files.
      if (!std::ranges::all_of(configs->items, &Node::is_scalar)) subsets_ = configs->items;
    }
  }

  bool is_empty() const { return subsets_.empty(); }

  const Node& choose(const std::optional<std::string>& wanted, Reporter& reporter) const {
    std::vector<std::string> names;
    std::vector<const Node*> fitting;
    for (const Node& subset : subsets_) {
      const Node* name = subset.find("config_name");
      if (name == nullptr) throw fault(subset, "a subset has no `config_name`. Add one");
      const Node* mark = subset.find("default");
      const bool is_default =
          subsets_.size() == 1 || name->text == "default" || (mark != nullptr && parse_flag(mark->text) == true);
      names.push_back(name->text);
      if (wanted ? name->text == *wanted : is_default) fitting.push_back(&subset);
    }
    if (wanted && fitting.empty()) {
      throw bad_input("{} has no subset `{}`. Did you mean `{}`? It has {}.", name_, printable(*wanted),
                      printable(nearest(*wanted, names)), first_few(names));
    }
    if (!wanted && fitting.size() != 1) {
      throw bad_input("{} has the subsets {}, and not one default. Choose one, as in {{path: {}, subset: {}}}.", name_,
                      first_few(names), name_, printable(names.front()));
    }
    const std::string& chosen = fitting.back()->find("config_name")->text;
    std::erase(names, chosen);
    if (!wanted && !names.empty()) {
      reporter.note(fmt::format("{}: reading the subset `{}`; the source's `subset` can choose {}", name_,
                                printable(chosen), first_few(names)));
    }
    check_options(*fitting.back(), reporter);
    return *fitting.back();
  }

  Splits splits_of(const Node& subset) const {
    const Node* data_dir = subset.find("data_dir");
    std::string folder = (fs::path(data_dir != nullptr ? data_dir->text : "") / "").lexically_normal();
    if (folder == "./") folder.clear();
    std::vector<std::string> inside;
    for (const std::string& path : paths_) {
      if (path.starts_with(folder)) inside.push_back(path.substr(folder.size()));
    }
    const Node* files = subset.find("data_files");
    const bool is_listed = files != nullptr && !files->is_null();
    if (!is_listed && inside.empty()) throw fault(subset, "the subset has no data file. Check its `data_dir`");
    Splits splits = is_listed ? listed_splits(*files, inside) : splits_by_name(inside);
    for (NamedSplit& one : splits.all) {
      for (std::string& path : one.files) path.insert(0, folder);
    }
    for (std::string& path : splits.strays) path.insert(0, folder);
    return splits;
  }

 private:
  Error fault(const Node& node, std::string_view problem) const {
    return bad_input("{}:{}: {}.", origin_, node.line, problem);
  }

  /// Any other key of a subset is an option of the reader in `datasets`.
  void check_options(const Node& subset, Reporter& reporter) const {
    constexpr std::array harmless{"config_name", "data_dir", "data_files", "default",  "description",
                                  "version",     "features", "sep",        "delimiter"};
    constexpr std::array picks_records{"filters", "columns", "usecols", "field", "skiprows",     "skipfooter",
                                       "nrows",   "comment", "header",  "names", "column_names", "sample_by"};
    for (const Node& option : subset.items) {
      if (std::ranges::count(picks_records, option.key) > 0) {
        throw fault(option, fmt::format("keel does not apply a subset's `{}`, which changes the records. Load the data "
                                        "with `datasets`, and give the folder that `save_to_disk` writes",
                                        option.key));
      }
      if (std::ranges::count(harmless, option.key) == 0)
        reporter.warn(fmt::format("{}:{}: keel does not apply `{}`", origin_, option.line, printable(option.key)));
    }
  }

  Splits listed_splits(const Node& files, const std::vector<std::string>& paths) const {
    if (!files.is_map() && std::ranges::none_of(files.items, &Node::is_map))
      return {.all = {listed_split("train", files, paths)}};
    Splits splits{.are_named = true};
    for (const Node& entry : files.is_map() ? std::vector{files} : files.items) {
      const Node* name = entry.find("split");
      const Node* patterns = entry.find("path");
      if (name == nullptr || patterns == nullptr)
        throw fault(entry, "an entry of `data_files` must have a `split` and a `path`. Add them");
      if (splits.find(name->text) != nullptr)
        throw fault(entry, fmt::format("the split `{}` is given twice. Keep one", printable(name->text)));
      splits.all.push_back(listed_split(name->text, *patterns, paths));
    }
    return splits;
  }

  NamedSplit listed_split(const std::string& name, const Node& patterns, const std::vector<std::string>& paths) const {
    NamedSplit found{.name = name};
    const std::set<std::string> known(paths.begin(), paths.end());
    std::optional<Node> unmatched;
    for (const Node& pattern : patterns.is_list() ? patterns.items : std::vector{patterns}) {
      // A card may name thousands of files one by one.
      const std::vector<std::string> matches =
          known.contains(pattern.text) ? std::vector{pattern.text} : paths_matching(paths, pattern.text);
      found.files.insert(found.files.end(), matches.begin(), matches.end());
      if (matches.empty() && !is_glob(pattern.text)) unmatched = pattern;
    }
    if (unmatched || found.files.empty()) {
      const Node& culprit = unmatched ? *unmatched : patterns;
      found.fault = fault(culprit, fmt::format("{} matches no file of a kind that keel reads. Correct it, or fetch "
                                               "the files",
                                               describe(culprit)))
                        .what();
    }
    return found;
  }

  const std::string& name_;
  std::string origin_;
  std::vector<std::string> paths_;
  std::vector<Node> subsets_;
};

/// The list under a key of one of the small JSON files that `save_to_disk` writes.
std::optional<std::vector<Node>> saved_list(const FileTree& tree, const std::string& name, const std::string& path,
                                            const std::string& key) {
  const std::string text = text_in(tree, path);
  if (text.find('"' + key + '"') == std::string::npos) return std::nullopt;
  const Node record = parse_yaml(text, fs::path(name) / path);
  const Node* list = record.find(key);
  return list != nullptr && list->is_list() && !list->items.empty() ? std::optional(list->items) : std::nullopt;
}

std::optional<NamedSplit> saved_split(const FileTree& tree, const std::string& name, const std::string& folder) {
  const auto entries = saved_list(tree, name, folder + "state.json", "_data_files");
  if (!entries) return std::nullopt;
  const std::set<std::string> known(tree.paths.begin(), tree.paths.end());
  NamedSplit saved;
  for (const Node& entry : *entries) {
    const Node* file = entry.find("filename");
    saved.files.push_back(folder + (file != nullptr ? file->text : ""));
    if (known.contains(saved.files.back())) continue;
    saved.fault = fmt::format("{} lacks {}, which {}state.json lists. Copy or save it again.", name,
                              printable(saved.files.back()), printable(folder));
  }
  return saved;
}

}  // namespace

std::optional<Splits> splits_in_card(const FileTree& tree, const std::string& name,
                                     const std::optional<std::string>& subset, Reporter& reporter) {
  const Card card(tree, name);
  if (card.is_empty()) return std::nullopt;
  return card.splits_of(card.choose(subset, reporter));
}

std::optional<Splits> splits_saved_to_disk(const FileTree& tree, const std::string& name) {
  if (std::optional<NamedSplit> whole = saved_split(tree, name, "")) {
    whole->name = "train";
    return Splits{.all = {*whole}};
  }
  const auto names = saved_list(tree, name, "dataset_dict.json", "splits");
  if (!names) return std::nullopt;
  Splits splits{.are_named = true};
  for (const Node& entry : *names) {
    const NamedSplit lost{
        .fault = fmt::format("{} lacks {}/state.json. Copy or save it again.", name, printable(entry.text))};
    splits.all.push_back(saved_split(tree, name, entry.text + "/").value_or(lost));
    splits.all.back().name = entry.text;
  }
  return splits;
}

}  // namespace keel
