#pragma once

#include "data/records/fields.h"

// Fields that say what to train on in a way that keel does not follow.
namespace keel::records {

/// Refuses preferences, verdicts and weights. `has_answer` says that the record is a prompt and its answer, beside
/// which a `label` is a verdict on that answer.
void refuse_other_methods(const Fields& fields, bool has_answer);
void refuse_sound(const Fields& fields);

}  // namespace keel::records
