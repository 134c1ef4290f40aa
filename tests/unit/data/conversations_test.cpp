#include "conversations_fixture.h"

namespace keel::testing {
namespace {

TEST_F(Conversations, EveryKindOfRecordGivesTheSameSample) {
  const std::string wanted = "S=s;U=a;A=«b</s>»U=c\nd;A=«e</s>»";
  for (const char* record : {
           R"({"system": "s", "history": [["a", "b"]], "instruction": "c", "input": "d", "output": "e", "tools": ""})",
           R"({"conversations": [{"from": "system", "value": "s"}, {"from": "human", "value": "a"},
               {"from": "gpt", "value": "b"}, {"from": "human", "value": "c\nd"}, {"from": "gpt", "value": "e"}]})",
           R"({"system": "s", "text": null, "images": [], "messages": [{"role": "user", "content": "a"},
               {"role": "assistant", "content": "b", "tool_calls": null},
               {"role": "user", "content": [{"type": "text", "text": "c\n"}, "d"]}, {"role": "assistant", "content": "e"}]})",
       }) {
    EXPECT_EQ(shown(record), wanted) << record;
  }
  EXPECT_EQ(shown("System,History,Instruction,Output\ns,\"[[\"\"a\"\", \"\"b\"\"]]\",\"c\nd\",e", "data.csv"), wanted);
  EXPECT_EQ(shown(R"({"instruction": "", "input": "q", "output": "r", "system": "", "history": null})"),
            "U=q;A=«r</s>»");
}

TEST_F(Conversations, ColumnsRenameFieldsAndRoles) {
  source = {.format = RecordFormat::alpaca, .columns = {{"prompt", "Q"}, {"query", ""}, {"response", "A"}}};
  EXPECT_EQ(shown(R"({"Q": "q", "input": "no", "A": "r", "system": "s", "text": "no"})"), "S=s;U=q;A=«r</s>»");
  EXPECT_THAT(refusal(one_turn), HasSubstr(R"(no "Q" field; it has "instruction", "output")"));
  source = {.columns = {
                {"messages", "chat"}, {"role_tag", "who"}, {"content_tag", "said"}, {"user_tag", "me"}, {"tools", ""}}};
  EXPECT_EQ(shown(R"({"chat": [{"who": "me", "said": "q"}, {"who": "gpt", "said": "r"}], "tools": "x"})"),
            "U=q;A=«r</s>»");
  EXPECT_THAT(refusal(R"({"chat": [{"who": "human", "said": "q"}]})"), HasSubstr(R"(unknown role "human")"));
}

TEST_F(Conversations, AnIntegerBeyond64BitsReachesTheTemplateWhole) {
  use_jinja("{% for m in messages %}{{ m.id }}:{{ m.content }}</s>{% endfor %}{{ ':' if add_generation_prompt }}");
  const std::string wanted = "-99999999999999999999:q</s>:«r</s>»";
  EXPECT_EQ(shown(R"({"messages": [{"role": "user", "content": "q", "id": -99999999999999999999},)"
                  R"({"role": "assistant", "content": "r"}]})"),
            wanted);
  EXPECT_EQ(shown("messages\n"
                  R"("[{""role"": ""user"", ""content"": ""q"", ""id"": -99999999999999999999},)"
                  R"({""role"": ""assistant"", ""content"": ""r""}]")",
                  "data.csv"),
            wanted);
}

TEST_F(Conversations, TheTextFormatTakesThePromptAlone) {
  const char* both = R"({"text": "t", "instruction": "q", "input": "i", "output": "r"})";
  EXPECT_EQ(shown(R"({"text": "t"})"), "<s>«t</s>»");
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("no conversation, so data.template has no effect")));
  source.format = RecordFormat::text;
  EXPECT_EQ(shown(both), "<s>«t</s>»");
  EXPECT_EQ(shown(R"({"instruction": "q", "input": "i", "output": "r"})"), "<s>«q\ni</s>»");
  EXPECT_EQ(shown(two_turns), "<s>« a </s>»");
  EXPECT_EQ(shown("one \"1\"\r\n\r\ntwo", "data.txt"), "<s>«one \"1\"</s><s>two</s>»");
  source.columns = {{"prompt", "output"}, {"query", ""}};
  EXPECT_EQ(shown(both), "<s>«r</s>»");
  source = {.format = RecordFormat::alpaca};
  EXPECT_THAT(refusal("words", "data.txt"), HasSubstr("is plain text"));
}

TEST_F(Conversations, WhatCannotBeTrainedOnIsRefusedByName) {
  const auto after_user = [](const std::string& message) {
    return R"({"messages": [{"role": "user", "content": "q"}, )" + message + "]}";
  };
  const Cases cases{
      {after_user(R"({"role": "asistant", "content": "r"})"), R"(unknown role "asistant")"},
      {after_user(R"({"role": "assistant", "content": null, "tool_calls": [{}]})"), "a tool call with no name"},
      {after_user(R"({"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{"}]})"), "not valid JSON"},
      {after_user(R"({"role": "function_call", "content": "f 1"})"), "not valid JSON"},
      {after_user(R"({"role": "assistant", "content": [{"type": "image_url"}]})"), R"(type "image_url")"},
      {after_user(R"({"role": "assistant", "content": {"a": 3}})"), "not a string"},
      {after_user(R"({"role": "assistant", "content": "r", "weight": 0.5})"), "weight 0.5"},
      {after_user(R"({"role": "assistant", "text": "r"})"), R"(messages[1] has no "content")"},
      {after_user(R"({"content": "r"})"), R"(messages[1] has no "from" or "role")"},
      {after_user(R"("r")"), R"(messages[1] is "r")"},
      {R"({"messages": "[{'role': 'user'}]"})", "Write it as JSON"},
      {R"({"messages": [], "tools": "a hammer"})", "not a JSON list"},
      {R"({"conversations": [], "image": "cat.png"})", "has an image, but the model takes only text"},
      {R"({"instruction": "q", "response": "r"})", R"(no "output" field)"},
      {R"({"instruction": "q", "Input": "i", "output": "r"})", "lower case"},
      {R"({"instruction": "q", "output": "r", "history": [["a"]]})", "history[0] is"},
  };
  for (const auto& [record, cause] : cases) {
    EXPECT_THAT(refusal(std::string(one_turn) + "\n" + record), AllOf(HasSubstr("data.jsonl:2: "), HasSubstr(cause)));
  }
}

TEST_F(Conversations, EmptyAndMissingAnswersAreUnusable) {
  const std::string records = std::string(one_turn) + R"(
    {"instruction": "q", "output": null}
    {"instruction": "q", "output": "r", "history": [["a", " "]]}
    {"messages": [{"role": "user", "content": "q"}]}
    {"messages": []})";
  EXPECT_EQ(open(records)->size(), 1);
  EXPECT_THAT(reporter.warnings, ElementsAre(EndsWith("data.jsonl:2, 3, 4"), EndsWith("data.jsonl:5")));
  options.last_answer_only = true;
  EXPECT_EQ(open(records)->size(), 2);
  options.unusable = Unusable::keep;
  EXPECT_EQ(open(records)->size(), 4);
  options.unusable = Unusable::refuse;
  EXPECT_THAT(refusal(records), HasSubstr("data.jsonl:2: "));
}

TEST_F(Conversations, SettingsChooseTheLabelsAndTheSystemMessage) {
  options.system = "x";
  EXPECT_EQ(shown(one_turn), "S=x;U=q;A=«r</s>»");
  EXPECT_EQ(shown(two_turns), "S= S ;U= a ;A=« b </s>»U=c;A=«d</s>»");
  EXPECT_EQ(shown(R"({"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b", "weight": 0},
                      {"role": "user", "content": "c"}, {"role": "assistant", "content": "d"}]})"),
            "S=x;U=a;A=b</s>U=c;A=«d</s>»");
  options.last_answer_only = true;
  EXPECT_EQ(shown(two_turns), "S= S ;U= a ;A= b </s>U=c;A=«d</s>»");
  options.last_answer_only = false;
  options.train_on_prompt = true;
  EXPECT_EQ(shown(two_turns), "S«= S ;U= a ;A= b </s>U=c;A=d</s>»");
  EXPECT_THAT(reporter.warnings, IsEmpty());
  EXPECT_EQ(shown(R"({"prompt": "p", "text": "t"})"), "<s>«pt</s>»");
}

TEST_F(Conversations, TurnsShareTheBudgetAsInLlamaFactory) {
  const auto cut = [&](const char* prompt, const char* answer) {
    return shown(fmt::format(R"({{"instruction": "{}", "output": "{}"}})", prompt, answer));
  };
  options.truncate = Truncation::turns;
  options.seq_length = 16;
  EXPECT_EQ(cut("0123456789abcdef", "xyz"), "U=0123456789«xyz</s>»");
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("truncated 1 record to 16 tokens, with no label lost")));
  EXPECT_EQ(cut("q", "0123456789abcdef"), "U=q;A=«0123456789»");
  EXPECT_THAT(reporter.warnings, ElementsAre(HasSubstr("which cut off labelled ones")));
  EXPECT_EQ(cut("0123456789", "0123456789abcdefghi"), "U=01234«012345678»");
  options.seq_length = 23;
  EXPECT_EQ(shown(two_turns), "S= S ;U= a ;A=« b </s>»U=c«d</s>»");
  options.seq_length = 18;
  options.last_answer_only = true;
  EXPECT_EQ(shown(two_turns), "S= S ; b </s>U=c;A=«d</s>»");
}

TEST_F(Conversations, NamedTemplates) {
  const auto header = [](const char* role) { return fmt::format("<|start_header_id|>{}<|end_header_id|>\n\n", role); };
  const Cases cases{
      {"chatml",
       "<|im_start|>system\n S <|im_end|>\n<|im_start|>user\n a <|im_end|>\n<|im_start|>assistant\n« b <|im_end|>»\n"
       "<|im_start|>user\nc<|im_end|>\n<|im_start|>assistant\n«d<|im_end|>»\n"},
      {"llama2", "<s>[INST] <<SYS>>\n S \n<</SYS>>\n\n a [/INST]« b </s>»<s>[INST] c [/INST]« d </s>»"},
      {"llama3", "<s>" + header("system") + "S<|eot_id|>" + header("user") + "a<|eot_id|>" + header("assistant") +
                     "«b<|eot_id|>»" + header("user") + "c<|eot_id|>" + header("assistant") + "«d<|eot_id|>»"},
      {"mistral", "<s>[INST]  S \n\n a [/INST]«  b </s>»[INST] c[/INST]« d</s>»"},
      {"default", "System:  S </s>\nHuman:  a </s>\nAssistant:« b </s>\n»Human: c</s>\nAssistant:«d</s>\n»"},
  };
  for (const auto& [name, wanted] : cases) {
    options.chat_template = {name};
    EXPECT_EQ(shown(two_turns), wanted);
  }
  options.chat_template = {"qwen"};
  EXPECT_THAT(shown(one_turn), HasSubstr("system\nYou are Qwen, created by Alibaba Cloud."));
  EXPECT_THAT(open(one_turn)->stop_tokens(), ElementsAre(ChatTokenizer::im_end));
  options.system = "";
  EXPECT_TRUE(shown(one_turn).starts_with("<|im_start|>user\nq"));
  EXPECT_THAT(open(R"({"text": "t"})")->stop_tokens(), IsEmpty());
}

TEST_F(Conversations, ATokenThatSpansTheStartOfAnAnswerIsLabelled) {
  options.chat_template = {"chatml"};
  EXPECT_THAT(shown(R"({"instruction": "q", "output": "\nr"})"), EndsWith("assistant«\n\nr<|im_end|>»\n"));
  // LLaMA-Factory tokenises the answer alone.
  options.chat_template = {"default"};
  EXPECT_THAT(shown(R"j({"instruction": "q", "output": "(r)"})j"), EndsWith("Assistant:«(r)</s>\n»"));
}

TEST_F(Conversations, CustomTemplatesAreChecked) {
  use_parts({{"prefix", "{bos}{ x }"},
             {"system", "[{content}]"},
             {"user", "U{system}{content}"},
             {"assistant", "A{content}."},
             {"stop", "<end>"},
             {"separator", "|"}});
  EXPECT_EQ(shown(two_turns), "<s>{ x }U[ S ] a A« b .<end>»|UcA«d.<end>»");
  use_parts({{"user", "U{content}"}, {"assistant", "A{content}<end>\n"}});
  EXPECT_EQ(shown(one_turn), "UqA«r<end>»\n");
  EXPECT_THAT(refusal(two_turns), AllOf(HasSubstr("data.jsonl:1: "), HasSubstr("no place for a system message")));
  const auto refusal_with = [&](const std::string& key, const std::string& text) {
    use_parts({{"user", "{content}"}, {"assistant", "{content}"}});
    options.chat_template.parts[key] = text;
    return refusal(one_turn);
  };
  EXPECT_THAT(refusal_with("user", "U"), HasSubstr("data.template.user has no {content}"));
  EXPECT_THAT(refusal_with("user", "{{content}}"), HasSubstr("single braces"));
  EXPECT_THAT(refusal_with("user", "{content}{content}"), HasSubstr("cannot have {content}"));
  EXPECT_THAT(refusal_with("prefix", "{begin}"), HasSubstr("cannot have {begin}"));
  EXPECT_THAT(refusal_with("stop", "###"), HasSubstr("not one token"));
  use_parts({{"user", "{content}"}});
  EXPECT_THAT(refusal(one_turn), HasSubstr("no `assistant` part"));
}

TEST_F(Conversations, TheModelsOwnTemplateIsFollowed) {
  use_jinja(R"({{ bos_token }}
{%- if messages[0].role != 'system' %}{% set messages = [{'role': 'system', 'content': 'Be kind'}] + messages %}{% endif %}
{% for m in messages %}
  {# A line for each. #}
{{ m.role | upper }}: {{ m.content | trim if m.role == 'user' else m.content }}<end>
{% endfor %}
{{ 'ASSISTANT:' if add_generation_prompt }})");
  EXPECT_EQ(shown(two_turns),
            "<s>SYSTEM:  S <end>\nUSER: a<end>\nASSISTANT:«  b <end>»\nUSER: c<end>\nASSISTANT:« d<end>»\n");
  EXPECT_EQ(shown(one_turn), "<s>SYSTEM: Be kind<end>\nUSER: q<end>\nASSISTANT:« r<end>»\n");
  EXPECT_THAT(open(one_turn)->stop_tokens(), ElementsAre(261));
  options.system = "";
  EXPECT_EQ(shown(one_turn), "<s>USER: q<end>\nASSISTANT:« r<end>»\n");
}

TEST_F(Conversations, WithoutAGenerationPromptTheRolesNameIsStillNotLabelled) {
  use_jinja("{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}");
  EXPECT_EQ(shown(one_turn), "user: q<end>assistant:« r<end>»");
}

TEST_F(Conversations, TheTemplateIsFoundInTheTokenizersSettings) {
  options.chat_template = {};
  EXPECT_THAT(refusal(one_turn), HasSubstr("has no chat template. Set data.template"));
  const std::string text = R"("{{ bos_token }}{% for m in messages %}{{ m.content + eos_token }}{% endfor %}")";
  for (const std::string& given :
       {text, R"([{"name": "rag", "template": ""}, {"name": "default", "template": )" + text + "}]"}) {
    folder.write("tokenizer_config.json", R"({"bos_token": null, "chat_template": )" + given + "}");
    EXPECT_EQ(shown(one_turn), "q</s>«r</s>»");
  }
}

TEST_F(Conversations, ATemplateThatCannotRenderAnAnswerIsRefused) {
  const Cases cases{
      {"{{ messages[-1].content }}", "does not print each message"},
      {"{% for m in messages %}", "ends inside a block"},
  };
  for (const auto& [text, cause] : cases) {
    use_jinja(text);
    EXPECT_THAT(refusal(one_turn),
                AllOf(HasSubstr("chat_template.jinja: "), HasSubstr(cause), HasSubstr("data.template")));
  }
}

TEST_F(Conversations, AConversationAfterOtherRecordsIsStillFound) {
  const auto dataset = open(R"({"input_ids": [1, 2]} {"text": "t"})" + std::string(one_turn));
  EXPECT_EQ(dataset->size(), 3);
  EXPECT_THAT(dataset->stop_tokens(), ElementsAre(end_token));
  EXPECT_THAT(reporter.notes, Contains(EndsWith("conversations follow data.template")));
}

}  // namespace
}  // namespace keel::testing
