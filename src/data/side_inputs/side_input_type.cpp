#include "data/side_inputs/side_input_type.h"

#include "base/error.h"
#include "base/text.h"
#include "data/side_inputs/modality.h"

namespace keel {

bool LoadedInput::suits(const SideInput& input) const {
  const auto are_alike = [](TokenGrid own, const TokenGrid& placed) {
    own.first = placed.first;
    return own == placed;
  };
  return std::ranges::equal(grids, input.grids, are_alike) && (!grids.empty() || tokens >= input.tokens.size());
}

SideInputReader::SideInputReader(std::shared_ptr<const SideInputType> type, const fs::path& processor_folder,
                                 const DataConfig& data)
    : type_(std::move(type)), loader_(type_->make_loader(processor_folder, data)) {
  const Modality* modality = modality_named(type_->modality);
  if (modality == nullptr)
    throw failure("the model takes `{}`, but records can name only {}.", type_->modality, list_modalities("`{name}`"));
  folder_ = data.*modality->folder;
}

LoadedInput SideInputReader::load(const std::string& path) const {
  LoadedInput loaded;
  if (std::error_code unknown; path.find('\0') == std::string::npos && fs::is_regular_file(path, unknown)) {
    loaded = loader_.load(path);
  } else {
    loaded.fault = fs::exists(path, unknown) ? "is not a file" : "is missing";
  }
  // The plan counts on both limits.
  if (loaded.fault.empty() && (loaded.tokens < 1 || loaded.tokens > type_->most_tokens)) {
    loaded.fault = fmt::format("gives {}, but the model takes 1 to {}", counted(loaded.tokens, "token"),
                               with_commas(type_->most_tokens));
  }
  if (!loaded.fault.empty())
    loaded.fault = fmt::format("the {} {} {}", type_->modality, printable(path, 1000), loaded.fault);
  return loaded;
}

const SideInputReader* find_reader(const SideInputReaders& readers, std::string_view modality) {
  for (const auto& reader : readers) {
    if (reader->type().modality == modality) return reader.get();
  }
  return nullptr;
}

std::string describe_what_is_taken(const SideInputReaders& readers) {
  std::string text = "the model takes only text";
  for (const auto& reader : readers) text += fmt::format(" and {}s", reader->type().modality);
  return text;
}

}  // namespace keel
