// Templates whose answers do not all end in the token that the model is to stop at.
#include "../conversations_fixture.h"
#include "data/chat/conversation_encoder.h"

namespace keel::testing {
namespace {

using TurnEnds = Conversations;

Conversation talk_of_two_turns() {
  return {{{"user", jinja::text("q")},
           {"assistant", jinja::text("a"), {}, true},
           {"user", jinja::text("r")},
           {"assistant", jinja::text("b"), {}, true}}};
}

TEST_F(TurnEnds, TheMarkerBetweenTwoCallsIsNoStopToken) {
  use_jinja(
      "{% for m in messages %}{{ m.role }}:{% for c in m.tool_calls %}{{ c.function | tojson }}<end>"
      "{{ '</s>' if not loop.first }}{% else %}{{ m.content }}</s>{% endfor %}{% endfor %}"
      "{{ 'assistant:' if add_generation_prompt }}");
  EXPECT_THAT(ConversationEncoder(options, chat_tokenizer, end_token).chat_template().stop_tokens(),
              ElementsAre(end_token));
}

TEST_F(TurnEnds, TheEndOfAnEarlierAnswerIsAStopTokenUnlessItAlsoEndsReasoning) {
  const auto stops_of = [&](const std::string& thought) {
    use_jinja("{% for m in messages %}{{ m.role }}:" + thought +
              "{{ m.content }}{{ '</s>' if loop.last and m.role == 'assistant' else '<|im_end|>' }}{% endfor %}"
              "{{ 'assistant:' if add_generation_prompt }}");
    return ConversationEncoder(options, chat_tokenizer, end_token).chat_template().stop_tokens();
  };
  EXPECT_THAT(stops_of(""), ElementsAre(end_token, ChatTokenizer::im_end));
  EXPECT_THAT(stops_of("{{ m.thinking + '<|im_end|>' if m.thinking }}"), ElementsAre(end_token));
}

TEST_F(TurnEnds, WithOneEndTokenEveryAnswerPredictsIt) {
  options.chat_template = {"llama_factory.glm4_7"};
  const LabelledTokens sample =
      ConversationEncoder(options, chat_tokenizer, end_token).encode(talk_of_two_turns()).samples.front();
  const std::string first = "[gMASK]<sop><|user|>\nq<|assistant|></think>\na";
  EXPECT_EQ(chat_tokenizer.decode(sample.tokens, false), first + "<|user|>\nr<|assistant|></think>\nb</s>");
  EXPECT_THAT(sample.other_labels, ElementsAre(std::pair(first.size(), end_token)));
  EXPECT_TRUE(sample.is_labelled.back());
}

TEST_F(TurnEnds, TruncationByTurnsKeepsTheOneEndToken) {
  options.chat_template = {"llama_factory.glm4_7"};
  options.truncate = Truncation::turns;
  options.seq_length = 30;
  const LabelledTokens sample =
      ConversationEncoder(options, chat_tokenizer, end_token).encode(talk_of_two_turns()).samples.front();
  EXPECT_EQ(sample.tokens.size(), 30U);
  EXPECT_EQ(sample.tokens.back(), end_token);
  EXPECT_THAT(sample.other_labels, IsEmpty());
}

}  // namespace
}  // namespace keel::testing
