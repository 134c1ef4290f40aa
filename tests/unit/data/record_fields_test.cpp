// Fields that say what to train on are honoured or refused, and the rest are named.
#include "conversations_fixture.h"

namespace keel::testing {
namespace {

class RecordFields : public Conversations {};

std::string answered_twice(const std::string& flag) {
  return R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", )" + flag +
         R"(}, {"role": " USER ", "content": "c"}, {"role": "Assistant", "content": "d"}]})";
}

TEST_F(RecordFields, MasksBesideTokenIdsChooseTheLabels) {
  const std::string ids = R"({"input_ids": [97, 98, 99, 100, 101], )";
  EXPECT_EQ(shown(ids + R"("assistant_masks": [0, 0, 1, 1, 0]})"), "ab«cd»e");
  EXPECT_EQ(shown(ids + R"("loss_mask": [false, true, false, false, true], "completion_mask": null})"), "a«b»cd«e»");
  const std::string both = ids + R"("completion_mask": [0, 0, 0, 1, 1], "assistant_masks": [0, 1, 1, 1, 0]})";
  EXPECT_EQ(shown(both), "abc«d»e");
  EXPECT_THAT(reporter.warnings, Not(Contains(HasSubstr("does not read"))));
  options.train_on_prompt = true;
  EXPECT_EQ(shown(both), "a«bcd»e");
  EXPECT_THAT(refusal(ids + R"("loss_mask": [0, 1, 2, 1, 1]})"), HasSubstr("loss_mask[2] is 2"));
  EXPECT_THAT(refusal(R"({"text": "t", "completion_mask": [1]})"), HasSubstr(R"(no "input_ids")"));
}

TEST_F(RecordFields, DocumentsThatWerePackedAlreadyStayApart) {
  for (const char* bounds : {R"("seq_lengths": [2, 3]})", R"("position_ids": [0, 1, 0, 1, 2]})"}) {
    const std::string record = R"({"input_ids": [97, 98, 99, 100, 101], )" + std::string(bounds);
    EXPECT_EQ(shown(record), "a«b»c«de»");
    EXPECT_THAT(open(record)->sample(0).document_starts, ElementsAre(0, 2));
  }
  EXPECT_THAT(refusal(R"({"input_ids": [1, 2], "seq_lengths": [3]})"), HasSubstr("does not add up"));
  EXPECT_THAT(refusal(R"({"input_ids": [1, 2], "position_ids": [5, 6]})"), HasSubstr("position_ids[0] is 5"));
}

TEST_F(RecordFields, EveryToolsFlagLeavesAnAnswerUnlabelled) {
  for (const char* flag : {R"("loss": false)", R"("weight": 0.0)", R"("train": false)", R"("training": false)",
                           R"("masked": true)", R"("loss_scale": 0)"}) {
    EXPECT_EQ(shown(answered_twice(flag)), "U=a;A=b</s>U=c;A=«d</s>»") << flag;
  }
  EXPECT_EQ(shown(answered_twice(R"("loss": null)")), "U=a;A=«b</s>»U=c;A=«d</s>»");
  EXPECT_THAT(refusal(answered_twice(R"("loss_scale": 2)")), HasSubstr("loss_scale 2"));
  EXPECT_THAT(refusal(answered_twice(R"("train_detail": [{"train": false}])")), HasSubstr("train_detail"));
}

TEST_F(RecordFields, AConversationComesBeforeATextBesideIt) {
  EXPECT_EQ(shown(R"({"text": "t", "instruction": "q", "output": "r"})"), "U=q;A=«r</s>»");
  EXPECT_EQ(shown(R"({"text": "t", "prompt": "q", "messages": [{"role": "user", "content": "q"},
                      {"role": "assistant", "content": "r"}]})"),
            "U=q;A=«r</s>»");
  EXPECT_EQ(shown(R"({"text": "t", "messages": 12})"), "<s>«t</s>»");
}

TEST_F(RecordFields, OnlyACompletionIsLabelled) {
  EXPECT_EQ(shown(R"({"prompt": "p", "completion": " c"})"), "<s>p« c</s>»");
  const std::string listed = R"({"prompt": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"},
    {"role": "user", "content": "c"}], "completion": [{"role": "assistant", "content": "d"}]})";
  EXPECT_EQ(shown(listed), "U=a;A=b</s>U=c;A=«d</s>»");
  EXPECT_EQ(shown(R"({"prompt": [{"role": "user", "content": "q"}], "completion": "r"})"), "U=q;A=«r</s>»");
  EXPECT_EQ(shown(R"({"prompt": "p", "completion": "[{\"from\": 1, \"value\": 2}]"})"),
            R"(<s>p«[{"from": 1, "value": 2}]</s>»)");
  options.whole_conversations = true;
  EXPECT_EQ(shown(listed), "U=a;A=b</s>U=c;A=«d</s>»");
  EXPECT_EQ(shown(one_turn), "U«=q;A=r</s>»");
  options.train_on_prompt = true;
  EXPECT_EQ(shown(listed), "U«=a;A=b</s>U=c;A=d</s>»");
}

TEST_F(RecordFields, RecordsForOtherMethodsAreRefusedByTheirName) {
  const std::string pair = R"({"prompt": "p", "chosen": "a", "rejected": "b"})";
  const Cases cases{{pair, "method dpo"},
                    {R"({"instruction": "q", "output": "r", "rejected_response": "b"})", "method dpo"},
                    {R"({"prompt": "p", "completion": "c", "label": false})", "method kto"},
                    {R"({"instruction": "q", "output": "r", "kto_tag": "False"})", "method kto"},
                    {R"({"text": "t", "sample_weight": 0.5})", R"(has "sample_weight")"}};
  for (const auto& [record, cause] : cases) EXPECT_THAT(refusal(record), HasSubstr(cause));
  EXPECT_EQ(shown(R"({"prompt": "p", "completion": "c", "label": true})"), "<s>p«c</s>»");
  EXPECT_EQ(shown(R"({"text": "t", "label": 0})"), "<s>«t</s>»");
  source.columns = {{"prompt", "prompt"}, {"response", "chosen"}};
  EXPECT_EQ(shown(pair), "U=p;A=«a</s>»");
}

TEST_F(RecordFields, UnusedFieldsAndNullPromptsAreNamed) {
  open(R"({"instruction": "q", "context": "c", "output": "r", "id": null}
          {"instruction": "q", "context": "d", "output": "s", "id": 7}
          {"messages": [{"role": "user", "content": "q", "name": "n"}, {"role": "assistant", "content": "t"}]}
          {"prompt": null, "text": "t"})");
  EXPECT_THAT(reporter.warnings, ElementsAre(AllOf(HasSubstr("prompt is null"), EndsWith("data.jsonl:4")),
                                             EndsWith(R"(data.jsonl:1 ("context"), 2 ("id"), 3 ("messages[].name"))")));
}

TEST_F(RecordFields, NumbersAreTheTextThatATableWouldHold) {
  for (const auto& [number, text] : Cases{{"42", "42"}, {"-2.5", "-2.5"}, {"3.0", "3.0"}, {"true", "True"}})
    EXPECT_EQ(shown(R"({"instruction": "q", "output": )" + number + "}"), "U=q;A=«" + text + "</s>»");
}

TEST_F(RecordFields, ATextGetsOneBeginTokenAndOneEndToken) {
  const Cases cases{{"a</s>", "<s>«a</s>»"},
                    {"<s>a", "<s>«a</s>»"},
                    {"a</s>\\n", "<s>«a</s>\n»"},
                    {"<s>a<|eot_id|>", "<s>«a<|eot_id|>»"},
                    {"a<|im_start|>", "<s>«a<|im_start|></s>»"}};
  for (const auto& [text, wanted] : cases) EXPECT_EQ(shown(R"({"text": ")" + text + R"("})"), wanted);
  EXPECT_EQ(shown("<s>a</s>", "data.txt"), "<s>«a</s>»");
  EXPECT_THAT(open(R"({"text": "a<|im_end|>"})")->stop_tokens(), ElementsAre(ChatTokenizer::im_end));
  options.end_token = "<end>";
  EXPECT_EQ(shown(R"({"text": "a"})"), "<s>«a<end>»");
  options.end_token = "";
  EXPECT_EQ(shown(R"({"text": "a"})"), "<s>«a»");
  options.end_token = "no";
  EXPECT_THAT(refusal(R"({"text": "a"})"), HasSubstr("data.end_token"));
}

}  // namespace
}  // namespace keel::testing
