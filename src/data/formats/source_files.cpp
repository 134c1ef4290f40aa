#include "data/formats/source_files.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "data/datasets/dataset_card.h"
#include "data/datasets/file_kinds.h"
#include "data/datasets/local_files.h"
#include "data/datasets/slices.h"
#include "hub/hub.h"

namespace keel {
namespace {

/// Picks the files and records that a source takes of a data set.
class SplitChooser {
 public:
  SplitChooser(const DataSource& source, std::string_view setting, const FileTree& tree, Reporter& reporter)
      : source_(source), setting_(setting), tree_(tree), reporter_(reporter) {}

  /// `mixes_kinds` is whether files in no named split may be of several kinds.
  SourceFiles from_data_set(bool mixes_kinds) {
    std::optional<Splits> splits = splits_saved_to_disk(tree_, source_.path);
    const bool is_saved = splits.has_value();
    if (!is_saved) splits = splits_in_card(tree_, source_.path, source_.subset, reporter_);
    if (is_saved || !splits) refuse_subset();
    if (!splits) {
      std::vector<std::string> data;
      std::ranges::copy_if(tree_.paths, std::back_inserter(data), is_data_path);
      if (data.empty()) throw no_data_file();
      splits = splits_by_name(data);
    }
    for (NamedSplit& one : splits->all) keep_one_kind(one, mixes_kinds && !splits->are_named);
    return choose(*splits);
  }

  SourceFiles from_all_files() {
    refuse_subset();
    NamedSplit all{.name = "train", .files = tree_.paths};
    keep_one_kind(all, true);
    return choose({.all = {all}});
  }

 private:
  void refuse_subset() const {
    if (source_.subset.value_or("default") == "default") return;
    throw bad_input(
        "{} has no subset `{}`, as it has no README.md with `configs`. Remove `subset`, or give the "
        "subset's folder as the path.",
        source_.path, printable(*source_.subset));
  }

  Error no_data_file() const {
    return bad_input(
        "{} holds no data file{}. Those end in .jsonl, .json, .csv, .tsv, .txt, .parquet or .arrow. Check the path, or "
        "name other files with a glob.",
        source_.path, tree_.paths.empty() ? "" : ", only " + first_few(tree_.paths));
  }

  /// A data set often holds its records in two formats, or notes beside them. `datasets` reads the commonest kind.
  void keep_one_kind(NamedSplit& chosen, bool drops_only_text) {
    std::map<std::optional<FileKind>, std::int64_t> counts;
    for (const std::string& path : chosen.files) ++counts[kind_of(path)];
    if (counts.size() < 2) return;
    const auto commonest = std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first;
    std::erase_if(chosen.files, [&](const std::string& path) {
      const bool is_other = kind_of(path) != commonest && (!drops_only_text || kind_of(path) == FileKind::text);
      if (is_other) of_other_kinds_[chosen.name].push_back(path);
      return is_other;
    });
  }

  SourceFiles choose(const Splits& splits) {
    std::vector<SplitSlice> slices(1);
    if (source_.split) {
      slices = parse_slices(*source_.split);
    } else {
      slices[0].split = unasked_split(splits);
    }
    SourceFiles files;
    for (const SplitSlice& slice : slices) {
      const NamedSplit* found = splits.find(slice.split);
      if (found == nullptr) {
        throw bad_input("{} has no split `{}`. {}.", source_.path, printable(slice.split),
                        splits.are_named ? "Set `split` to one of " + first_few(splits.names())
                                         : "All of it is the split `train`, so remove `split`");
      }
      if (!found->fault.empty()) throw bad_input("{}", found->fault);
      warn_of_left_out(of_other_kinds_[found->name], "most files are of another kind");
      add_slice(*found, slice, files);
    }
    warn_of_left_out(splits.strays, "their names put them in no split");
    return files;
  }

  std::string unasked_split(const Splits& splits) const {
    const SplitUse use = setting_ == "data.eval"   ? SplitUse::validation
                         : setting_ == "data.test" ? SplitUse::test
                                                   : SplitUse::train;
    const NamedSplit* usual = usual_split(splits, use);
    std::vector<std::string> names = splits.names();
    if (usual == nullptr) {
      throw bad_input(
          "{0} has the {1} {2}, and none is plainly the one for {3}. Choose, as in {{path: {0}, split: {4}}}, or name "
          "the files with a glob.",
          source_.path, names.size() == 1 ? "split" : "splits", first_few(names),
          use == SplitUse::train ? "training" : setting_, printable(names.back()));
    }
    std::erase(names, usual->name);
    if (!names.empty()) {
      reporter_.note(fmt::format("{}: reading the split `{}`{}; the source's `split` can choose {}", source_.path,
                                 printable(usual->name), setting_.empty() ? "" : fmt::format(" for {}", setting_),
                                 first_few(names)));
    }
    return usual->name;
  }

  void warn_of_left_out(const std::vector<std::string>& paths, std::string_view reason) const {
    if (paths.empty()) return;
    reporter_.warn(fmt::format("{}: some files are left out, as {}: {}. To read them, add them as a source.",
                               source_.path, reason, first_few(paths)));
  }

  void add_slice(const NamedSplit& chosen, const SplitSlice& slice, SourceFiles& files) const {
    // Before gigabytes are downloaded.
    if (is_hub_dataset(source_)) std::ranges::for_each(chosen.files, refuse_by_name);
    const auto records_in = [&](std::size_t index) { return count_records(tree_.locate(chosen.files[index])); };
    const std::vector<RecordRange> ranges = slice.is_whole() ? std::vector<RecordRange>(chosen.files.size())
                                                             : ranges_of(slice, chosen.files.size(), records_in);
    const std::size_t before = files.paths.size();
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      if (ranges[i].begin >= ranges[i].end) continue;
      files.paths.push_back(tree_.locate(chosen.files[i]));
      files.ranges.push_back(ranges[i]);
    }
    if (files.paths.size() > before) return;
    throw bad_input("{}: the slice of `{}` in `{}` holds no record. Widen it.", source_.path, printable(chosen.name),
                    printable(source_.split.value_or("")));
  }

  std::int64_t count_records(const fs::path& file) const {
    const FileFormat format = detect_format(file, source_.format == RecordFormat::text);
    if (format == FileFormat::plain_text) {
      throw bad_input(
          "{} is one plain text, which a split cannot slice. To slice its lines, set the source's `format` "
          "to text.",
          file.string());
    }
    return open_blocks(file, format)->count_records();
  }

  const DataSource& source_;
  std::string_view setting_;
  const FileTree& tree_;
  Reporter& reporter_;
  std::map<std::string, std::vector<std::string>> of_other_kinds_;
};

void note_passed_over(const std::string& path, const LocalFiles& found, Reporter& reporter) {
  std::vector<std::string> names;
  names.reserve(found.passed_over.size());
  for (const fs::path& other : found.passed_over) names.push_back(other.filename());
  if (!names.empty()) reporter.note(fmt::format("{}: passed over what is not data: {}", path, first_few(names)));
}

SourceFiles find_in_folder(const DataSource& source, std::string_view setting, Reporter& reporter) {
  const fs::path folder(source.path);
  const LocalFiles found = files_in_folder(folder);
  FileTree tree{.locate = [&](const std::string& path) { return folder / path; }};
  for (const auto* paths : {&found.data, &found.passed_over}) {
    for (const fs::path& path : *paths) tree.paths.push_back(path.lexically_relative(folder));
  }
  SourceFiles files = SplitChooser(source, setting, tree, reporter).from_data_set(true);
  note_passed_over(source.path, found, reporter);
  return files;
}

std::vector<std::string> expand_glob(const std::string& glob, Reporter& reporter) {
  const LocalFiles found = files_matching(glob);
  if (found.data.empty()) {
    std::vector<std::string> others;
    others.reserve(found.passed_over.size());
    for (const fs::path& other : found.passed_over) others.push_back(other.filename());
    throw bad_input("{} matches no data file{}. Check the path.", glob,
                    others.empty() ? "" : ", only " + first_few(others));
  }
  note_passed_over(glob, found, reporter);
  const std::vector<std::string> paths(found.data.begin(), found.data.end());
  // The folders above the glob's first wildcard are the same for all, and tell nothing.
  const std::size_t shared = glob.rfind('/', glob.find_first_of("*?[")) + 1;
  std::vector<std::string> tails;
  tails.reserve(paths.size());
  for (const std::string& path : paths) tails.push_back(path.substr(std::min(shared, path.size())));
  if (const Splits splits = splits_by_name(tails); splits.all.size() > 1) {
    reporter.warn(fmt::format("{} matches the files of the splits {}, and all are read. For one, give their folder.",
                              glob, join(splits.names(), ", ")));
  }
  return paths;
}

}  // namespace

bool is_hub_dataset(const DataSource& source) {
  const fs::path path(source.path);
  std::error_code unknown;
  if (fs::exists(fs::symlink_status(path, unknown)) || !is_hub_id(source.path)) return false;
  if (source.revision) return true;
  // A mistyped path must not be sent to the hub, nor fetch a stranger's data.
  if (kind_of(source.path)) return false;
  if (!path.has_parent_path()) return source.split || source.subset;
  return !fs::is_directory(path.parent_path(), unknown);
}

SourceFiles find_source_files(const DataSource& source, std::string_view setting, Reporter& reporter) {
  if (is_hub_dataset(source)) {
    SourceFiles files;
    use_hub_dataset(source.path, source.revision.value_or("main"), reporter, [&](const FileTree& tree) {
      files = SplitChooser(source, setting, tree, reporter).from_data_set(false);
    });
    return files;
  }
  if (source.revision) {
    throw bad_input("{} is a path on this machine, but only a data set on the hub has a `revision`. Remove it.",
                    source.path);
  }
  std::error_code unknown;
  if (fs::is_directory(source.path, unknown)) return find_in_folder(source, setting, reporter);
  const bool exists = fs::exists(source.path, unknown);
  if (!exists && is_hub_id(source.path) && !kind_of(source.path)) {
    throw bad_input(
        "cannot read {0}: No such file or directory. Check the path. For the hub's data set of that name, "
        "write {{path: {0}, revision: main}}.",
        source.path);
  }
  const FileTree tree{!exists && is_glob(source.path) ? expand_glob(source.path, reporter) : std::vector{source.path},
                      [](const std::string& path) { return fs::path(path); }};
  return SplitChooser(source, setting, tree, reporter).from_all_files();
}

std::vector<fs::path> list_data_files(const std::string& path, Reporter& reporter) {
  return find_source_files({.path = path}, "", reporter).paths;
}

}  // namespace keel
