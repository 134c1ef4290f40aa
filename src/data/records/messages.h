#pragma once

#include "data/chat/conversation.h"
#include "data/dataset.h"
#include "data/records/fields.h"

namespace keel::records {

/// Adds a list's messages to the conversation, in OpenAI's form. A part that has a modality as its type becomes a
/// placeholder, and joins `inputs`, with no path if the part has none.
void read_messages(const Field& list, const DataSource& source, dom::parser& cells, Conversation& conversation,
                   std::vector<SideInput>& inputs);

/// Likewise for a field that is an object, and so one message.
void read_lone_message(const Field& field, const DataSource& source, Conversation& conversation,
                       std::vector<SideInput>& inputs);

}  // namespace keel::records
