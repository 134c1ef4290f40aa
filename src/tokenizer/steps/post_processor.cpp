#include "tokenizer/steps/post_processor.h"

namespace keel::tokenizer {
namespace {

// A marker is written as [spelling, id].
TokenId read_marker(const JsonNode& marker) {
  const std::vector<JsonNode> parts = marker.items();
  if (parts.size() != 2) marker.malformed("expected a token and its id");
  return parts[1].index();
}

SpecialTokens read_template(const JsonNode& node) {
  SpecialTokens around;
  int texts = 0;
  for (const JsonNode& piece : node.at("single").items()) {
    if (const auto sequence = piece.find("Sequence")) {
      if (sequence->at("id").text() != "A") piece.malformed("a single text can only be sequence A");
      ++texts;
      continue;
    }
    const JsonNode token = node.at("special_tokens").at(piece.at("SpecialToken").at("id").text());
    for (const JsonNode& id : token.at("ids").items())
      (texts == 0 ? around.prefix : around.suffix).push_back(id.index());
  }
  if (texts != 1) node.unsupported("template", "single", "templates that hold the text exactly once");
  return around;
}

SpecialTokens read_processor(const JsonNode& node) {
  const std::string_view type = node.type();
  // It only trims spaces from offsets, which would move a space at the start of an answer into the prompt.
  if (type == "ByteLevel") return {};
  if (type == "TemplateProcessing") return read_template(node);
  if (type == "RobertaProcessing" || type == "BertProcessing") {
    return {.prefix = {read_marker(node.at("cls"))}, .suffix = {read_marker(node.at("sep"))}};
  }
  node.unsupported("post-processor", type, "TemplateProcessing, ByteLevel, RobertaProcessing and BertProcessing");
}

}  // namespace

SpecialTokens read_post_processor(const std::optional<JsonNode>& component) {
  SpecialTokens around;
  for (const JsonNode& node : flatten_sequence(component, "processors")) {
    SpecialTokens step = read_processor(node);
    if (step.prefix.empty() && step.suffix.empty()) continue;
    // The library would take the first step's tokens for a second text.
    if (!around.prefix.empty() || !around.suffix.empty()) {
      node.unsupported("further post-processor", node.type(), "sequences in which one step adds tokens");
    }
    around = std::move(step);
  }
  return around;
}

}  // namespace keel::tokenizer
