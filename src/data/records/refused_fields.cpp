#include "data/records/refused_fields.h"

#include "data/side_inputs/modality.h"

namespace keel::records {
namespace {

void refuse_pairs(const Fields& fields) {
  // A source that names its answer has said which side to train on.
  if (fields.is_renamed("response") || fields.is_renamed("messages")) return;
  for (const std::string_view usual : {"rejected", "rejected_response", "rejected_messages", "response_rejected",
                                       "rejected_input_ids", "input_ids_rejected"}) {
    const Field rejected = fields.find(fields.name_of("rejected", usual));
    if (!holds_something(rejected) || truth_of(rejected)) continue;
    throw bad_input(
        R"(the record has "{}", so it is a preference pair for the method dpo, but this run's method is sft. To train on )"
        R"(the chosen answers alone, name them in the source's `columns`, as `messages` or `response`.)",
        rejected.name);
  }
}

void refuse_verdicts(const Fields& fields) {
  for (const std::string_view usual : {"label", "kto_tag"}) {
    const Field label = fields.peek(fields.name_of("kto_tag", usual));
    const std::optional<bool> is_good = truth_of(label);
    if (is_good) fields.find(label.name);
    if (is_good != false) continue;
    throw bad_input(
        R"(the record's "{}" is {}, which marks a bad answer for the method kto, but this run's method is sft and would )"
        R"(learn it. Remove such records, or if the field means something else, set the source's columns.kto_tag to "".)",
        label.name, shown(*label.value));
  }
}

void refuse_weights(const Fields& fields, bool has_answer) {
  for (const std::string_view name :
       {"loss_scale", "loss_weight", "loss_weights", "sample_weight", "token_weights", "weight"}) {
    // Beside a plain text, or in words, a "weight" is some other field.
    if (name == "weight" && !(has_answer && fields.peek(name).is_given() && fields.peek(name).value->is_number()))
      continue;
    const Field weight = fields.find(name);
    if (!holds_something(weight) || truth_of(weight) == true) continue;
    throw bad_input(R"(the record has "{}", and keel gives every labelled token the same weight. Remove the field.)",
                    name);
  }
  if (fields.peek("input_ids").is_given()) return;
  for (const char* name : {"assistant_masks", "completion_mask", "loss_mask", "loss_masks"}) {
    if (holds_something(fields.peek(name)))
      throw bad_input(R"(the record has "{}", but no "input_ids" for it to mask. Add them, or remove the field.)",
                      name);
  }
}

}  // namespace

void refuse_other_methods(const Fields& fields, bool has_answer) {
  refuse_pairs(fields);
  if (has_answer || fields.peek("prompt").is_given()) refuse_verdicts(fields);
  refuse_weights(fields, has_answer);
}

void refuse_sound(const Fields& fields) {
  if (modality_named("audio") != nullptr) return;
  for (const char* name : {"audio", "audios"}) {
    if (holds_something(fields.find(name)))
      throw bad_input(R"(the record has "{}", and keel does not train on sound. Remove the field or the record.)",
                      name);
  }
}

}  // namespace keel::records
