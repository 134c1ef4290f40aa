#pragma once

#include "data/records/fields.h"
#include "data/records/record.h"

namespace keel::records {

/// A record with `input_ids`, and any labels, masks and boundaries beside them.
Record token_record(const Fields& fields, std::int64_t vocabulary, bool has_side_inputs, bool labels_prompts,
                    dom::parser& cells);

}  // namespace keel::records
