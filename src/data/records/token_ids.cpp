#include "data/records/token_ids.h"

#include "data/side_inputs/modality.h"

namespace keel::records {
namespace {

using Numbers = std::vector<std::int64_t>;

/// TRL's two, and those of other trainers. A token is labelled only where each that is given has a 1.
constexpr std::array label_masks{"assistant_masks", "completion_mask", "assistant_mask", "loss_mask",
                                 "loss_masks",      "response_mask",   "action_mask",    "label_mask"};

std::vector<std::int64_t> integers_of(const Field& field, dom::parser& cells, bool allow_booleans = false) {
  const dom::array array = list_of(field, "integers", cells);
  std::vector<std::int64_t> numbers;
  numbers.reserve(array.size());
  for (const dom::element element : array) {
    std::optional<std::int64_t> number = whole_number(element);
    if (allow_booleans && element.is_bool()) number = element.get_bool().value_unsafe() ? 1 : 0;
    if (!number) {
      throw bad_input("{}[{}] is {}, not an integer. Write one flat list of integers.", field.name, numbers.size(),
                      shown(element));
    }
    numbers.push_back(*number);
  }
  return numbers;
}

Numbers one_for_each_token(const Field& field, std::size_t tokens, dom::parser& cells, bool allow_booleans = false) {
  Numbers numbers = integers_of(field, cells, allow_booleans);
  if (numbers.size() != tokens) {
    throw bad_input(R"("{}" has length {} but "input_ids" has length {}. Give one value for each token.)", field.name,
                    numbers.size(), tokens);
  }
  return numbers;
}

Numbers mask_of(const Field& field, std::size_t tokens, std::string_view meaning, dom::parser& cells) {
  if (!field.is_given()) return Numbers(tokens, 1);
  Numbers mask = one_for_each_token(field, tokens, cells, true);
  const auto odd = std::ranges::find_if(mask, [](std::int64_t bit) { return bit != 0 && bit != 1; });
  if (odd != mask.end()) throw bad_input("{}[{}] is {}. Write {}.", field.name, odd - mask.begin(), *odd, meaning);
  return mask;
}

/// Whether each token starts one of the documents that were packed into the record.
std::vector<bool> document_starts(const Fields& fields, const Numbers& is_token, dom::parser& cells) {
  std::vector<bool> starts(is_token.size());
  if (const Field lengths = fields.find("seq_lengths"); lengths.is_given()) {
    std::size_t at = 0;
    for (const std::int64_t length : integers_of(lengths, cells)) {
      if (length < 1 || std::cmp_greater(length, starts.size() - at)) break;
      starts[std::exchange(at, at + length)] = true;
    }
    if (at != starts.size())
      throw bad_input(R"("seq_lengths" does not add up to the {} of "input_ids". Correct it.)", starts.size());
  }
  const Field field = fields.find("position_ids");
  if (!field.is_given()) return starts;
  const Numbers positions = one_for_each_token(field, starts.size(), cells);
  std::int64_t next = 0;
  for (std::size_t at = 0; at < starts.size(); ++at) {
    if (is_token[at] == 0) continue;
    if (positions[at] != 0 && (positions[at] != next || starts[at]))
      throw bad_input("position_ids[{}] is {}. Count each document's positions from 0, in steps of 1.", at,
                      positions[at]);
    starts[at] = positions[at] == 0;
    next = positions[at] + 1;
  }
  return starts;
}

}  // namespace

Record token_record(const Fields& fields, std::int64_t vocabulary, bool has_side_inputs, bool labels_prompts,
                    dom::parser& cells) {
  const Field ids_field = fields.find("input_ids");
  const Field labels_field = fields.optional("labels");
  const Numbers ids = integers_of(ids_field, cells);
  Numbers labels = labels_field.value ? one_for_each_token(labels_field, ids.size(), cells) : ids;
  const Numbers is_token =
      mask_of(fields.optional("attention_mask"), ids.size(), "1 for a token, 0 for padding", cells);
  for (const std::string_view name : label_masks) {
    const Field field = fields.optional(name);
    if (!field.is_given() || (labels_prompts && name == "completion_mask")) continue;
    const Numbers mask = mask_of(field, ids.size(), "1 to label a token, or 0 not to", cells);
    for (std::size_t at = 0; at < ids.size(); ++at) labels[at] = mask[at] == 1 ? labels[at] : no_target;
  }
  const std::vector<bool> starts = document_starts(fields, is_token, cells);
  const auto checked = [&](const Field& field, std::size_t at, std::int64_t id, std::string_view advice) {
    if (id < 0 || id >= vocabulary) {
      throw bad_input("{}[{}] is {}, outside the model's vocabulary of {} ids. Use this model's tokenizer{}.",
                      field.name, at, id, vocabulary, advice);
    }
    return static_cast<TokenId>(id);
  };

  Record record{.kind = RecordKind::token_ids};
  record.ids.reserve(ids.size());
  record.labels.reserve(ids.size());
  for (std::size_t at = 0; at < ids.size(); ++at) {
    if (is_token[at] == 0) continue;
    if (starts[at] && !record.ids.empty()) record.later_starts.push_back(static_cast<std::int32_t>(record.ids.size()));
    if (has_side_inputs && is_marker(ids[at])) {
      record.ids.push_back(static_cast<TokenId>(ids[at]));
      record.labels.push_back(no_target);
      continue;
    }
    record.ids.push_back(checked(ids_field, at, ids[at], ""));
    record.labels.push_back(labels[at] == no_target ? no_target
                                                    : checked(labels_field, at, labels[at], ", and -100 for no label"));
  }
  if (has_side_inputs && !record.later_starts.empty())
    throw bad_input("the record has both side inputs and several documents. Give each document a record of its own.");
  return record;
}

}  // namespace keel::records
