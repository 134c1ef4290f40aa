#include "data/side_inputs/record_inputs.h"

#include <numeric>

#include "base/hash.h"
#include "base/io/held_file.h"
#include "base/parallel.h"
#include "data/side_inputs/placeholders.h"
#include "data/side_inputs/side_input_type.h"

namespace keel {
namespace {

/// A source's blocks are read on all threads already. These few more serve one that is a single block.
constexpr int most_threads_for_a_block = 8;

std::vector<fs::path> folders_to_try(const SideInputReader& reader, const fs::path& data_file) {
  if (reader.folder()) return {fs::absolute(*reader.folder())};
  return {fs::absolute(data_file).parent_path(), fs::current_path()};
}

/// Completes each input's path, and finds its digest and the number of its tokens. Returns the first fault.
std::string inspect_files(Document& document, const fs::path& data_file, const SideInputReaders& readers) {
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
    const LoadedInput loaded = reader.load(input.path);
    if (!loaded.fault.empty()) return loaded.fault;
    input.tokens = {0, loaded.tokens};
    input.digest = hash64_of_file(path);
    // Above 0, which is how a dataset says that it has files.
    document.decoding_bytes = std::max({document.decoding_bytes, loaded.working_bytes, std::int64_t{1}});
  }
  return "";
}

/// Turns the model's placeholder ids into markers: one for each input, whether the record has one id for it or one for
/// each of its tokens.
void mark_placeholder_ids(Document& document, const SideInputType& type) {
  std::vector<std::int64_t> lengths;
  for (const SideInput& input : document.side_inputs) {
    if (input.modality == type.modality) lengths.push_back(input.tokens.size());
  }
  const TokenId marker = modality_named(type.modality)->marker();
  if (lengths.empty() || !type.token_id || std::ranges::count(document.tokens, marker) > 0) return;
  const bool is_expanded =
      std::ranges::count(document.tokens, *type.token_id) == std::reduce(lengths.begin(), lengths.end());
  auto length = lengths.begin();
  std::size_t kept = 0;
  for (std::int64_t i = 0, to_pass_over = 0; i < std::ssize(document.tokens); ++i) {
    const bool is_placeholder = document.tokens[i] == *type.token_id;
    if (is_placeholder && is_expanded) {
      if (to_pass_over-- > 0) continue;
      to_pass_over = *length++ - 1;
    }
    document.tokens[kept] = is_placeholder ? marker : document.tokens[i];
    document.labels[kept++] = document.labels[i];
  }
  document.tokens.resize(kept);
  document.labels.resize(kept);
}

/// Returns what makes the record unusable, if anything.
std::string place_inputs_of(Document& document, const fs::path& data_file, const SideInputReaders& readers) {
  const auto mismatch = [&] { return find_marker_mismatch(document.side_inputs, document.tokens); };
  // Ids can be matched to files only once it is known how many stand for each.
  std::string fault = document.came_as_ids ? "" : mismatch();
  if (fault.empty()) fault = inspect_files(document, data_file, readers);
  if (fault.empty() && document.came_as_ids) {
    for (const auto& reader : readers) mark_placeholder_ids(document, reader->type());
    fault = mismatch();
  }
  if (fault.empty()) expand_markers(document.side_inputs, document.tokens, document.labels);
  return fault;
}

}  // namespace

void place_side_inputs(std::span<Document> documents, std::span<const fs::path> data_files,
                       const DatasetOptions& options) {
  if (options.side_inputs.empty()) return;
  parallel_for_each(std::ssize(documents), std::min(options.threads, most_threads_for_a_block),
                    [&](std::int64_t index, int /*worker*/) {
                      Document& document = documents[index];
                      if (!document.has_markers) return;
                      document.side_input_fault =
                          place_inputs_of(document, data_files[document.place.file], options.side_inputs);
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
