#pragma once

#include "data/chat/conversation.h"
#include "data/media/medium.h"
#include "data/records/fields.h"

namespace keel::records {

/// Adds a list's messages to the conversation, in OpenAI's form. An image or a video among their parts becomes a
/// placeholder, and joins `media`, with no path if the part has none.
void read_messages(const Field& list, const DataSource& source, dom::parser& cells, Conversation& conversation,
                   std::vector<Medium>& media);

}  // namespace keel::records
