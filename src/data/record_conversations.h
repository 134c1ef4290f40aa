#pragma once

#include "data/chat/conversation.h"
#include "data/media/medium.h"
#include "data/record_fields.h"

namespace keel::records {

Conversation alpaca_conversation(const Fields& fields, dom::parser& cells);
/// ShareGPT's, or `messages`. Parts that are images or videos join `media`.
Conversation listed_conversation(const Fields& fields, dom::parser& cells, std::vector<Medium>& media);
/// As Alpaca's instruction and input are joined.
std::string joined_lines(std::string_view prompt, std::string_view query);

}  // namespace keel::records
