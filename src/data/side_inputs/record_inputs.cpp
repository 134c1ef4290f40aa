#include "data/side_inputs/record_inputs.h"

#include "base/hash.h"
#include "base/io/held_file.h"
#include "base/parallel.h"
#include "data/side_inputs/expansion.h"
#include "data/side_inputs/placeholders.h"

namespace keel {
namespace {

/// A source's blocks are read on all threads already. These few more serve one that is a single block.
constexpr int most_threads_for_a_block = 8;

std::vector<fs::path> folders_to_try(const SideInputReader& reader, const fs::path& data_file) {
  if (reader.folder()) return {fs::absolute(*reader.folder())};
  return {fs::absolute(data_file).parent_path(), fs::current_path()};
}

/// Completes each input's path, and finds its digest. Adds to `files` what each holds, but for its data. Returns the
/// first fault.
std::string inspect_files(Document& document, const fs::path& data_file, const SideInputReaders& readers,
                          std::vector<LoadedInput>& files) {
  for (SideInput& input : document.side_inputs) {
    const SideInputReader& reader = *find_reader(readers, input.modality);
    const std::vector<fs::path> folders = folders_to_try(reader, data_file);
    fs::path path = folders.front() / input.path;
    for (const fs::path& folder : folders) {
      if (document.sought_files.emplace_back(FileStamp::of(folder / input.path)).size < 0) continue;
      path = folder / input.path;
      break;
    }
    input.path = path;
    LoadedInput& loaded = files.emplace_back(reader.load(input.path));
    if (!loaded.fault.empty()) return loaded.fault;
    loaded.data.reset();
    input.digest = hash64_of_file(path);
    // Above 0, which is how a dataset says that it has files.
    document.bounds.cover({.decoding_bytes = std::max<std::int64_t>(loaded.working_bytes, 1)});
    for (const TokenGrid& grid : loaded.grids) document.bounds.cover({.frame_tokens = grid.frame_size()});
  }
  return "";
}

/// Returns what makes the record unusable, if anything.
std::string place_inputs_of(Document& document, const fs::path& data_file, const SideInputReaders& readers,
                            const Tokenizer* tokenizer) {
  // Ids can be matched to files only once it is known how many stand for each.
  std::string fault = document.came_as_ids ? "" : find_marker_mismatch(document.side_inputs, document.tokens);
  std::vector<LoadedInput> files;
  if (fault.empty()) fault = inspect_files(document, data_file, readers, files);
  if (!fault.empty()) return fault;
  Expansion expansion(document.side_inputs, std::move(files), readers);
  if (document.came_as_ids) expansion.mark_placeholder_ids(document.tokens, document.labels);
  return expansion.expand_markers(document.tokens, document.labels, tokenizer);
}

}  // namespace

void place_side_inputs(std::span<Document> documents, std::span<const fs::path> data_files,
                       const DatasetOptions& options, const Tokenizer* tokenizer) {
  if (options.side_inputs.empty()) return;
  parallel_for_each(std::ssize(documents), std::min(options.threads, most_threads_for_a_block),
                    [&](std::int64_t index, int /*worker*/) {
                      Document& document = documents[index];
                      if (!document.has_markers) return;
                      document.side_input_fault =
                          place_inputs_of(document, data_files[document.place.file], options.side_inputs, tokenizer);
                    });
}

std::string fingerprint_of(const SideInputReaders& readers, std::span<const fs::path> data_files) {
  Hasher hasher;
  for (const auto& reader : readers) {
    const SideInputType& type = reader->type();
    hasher.add_field(type.modality).add_field(type.most_tokens).add_field(type.token_id.value_or(-1));
    hasher.add_field(reader->fingerprint());
    for (const fs::path& file : data_files) {
      for (const fs::path& folder : folders_to_try(*reader, file)) hasher.add_field(folder.string());
    }
  }
  return hasher.digest();
}

}  // namespace keel
