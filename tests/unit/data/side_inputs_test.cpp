// A side input whose number of tokens depends on the file, as with images at their own resolution.
#include "data/side_inputs/placeholders.h"
#include "data/side_inputs/prompt_inputs.h"
#include "data_fixture.h"

namespace keel::testing {
namespace {

struct FileBytes final : SideData {
  std::string bytes;
};

class SideInputs : public DataTest {
 protected:
  static constexpr TokenId placeholder_id = 299;

  /// The model takes images alone, with a token for each byte of the file.
  SideInputs() {
    const auto load = [](const std::string& path) {
      const auto data = std::make_shared<FileBytes>();
      data->bytes = read_file(path);
      return LoadedInput{.data = data, .tokens = std::ssize(data->bytes)};
    };
    const SideInputType type{.modality = "image",
                             .token_id = placeholder_id,
                             .most_tokens = 4,
                             .make_loader = [load](const fs::path& /*folder*/, const DataConfig& /*data*/) {
                               return SideInputLoader{load};
                             }};
    options.side_inputs = {std::make_shared<SideInputReader>(std::make_shared<SideInputType>(type), "", DataConfig())};
    folder.write("one", "1");
    folder.write("three", "333");
  }

  /// Where each input's tokens begin and end.
  static std::vector<std::int64_t> bounds(const Sample& sample) {
    std::vector<std::int64_t> all;
    for (const SideInput& input : sample.side_inputs) all.insert(all.end(), {input.tokens.begin, input.tokens.end});
    return all;
  }
};

TEST_F(SideInputs, EachFileDecidesHowManyTokensStandForIt) {
  const std::string record = R"({"prompt": "<image>x<image>", "text": "y", "images": ["three", "one"]})";
  const auto dataset = open(record);
  const Sample sample = dataset->sample(0);
  EXPECT_EQ(sample.tokens, (Ids{0, 0, 0, 'x', 0, 'y', end_token}));
  EXPECT_EQ(sample.targets, (Ids{no_target, no_target, no_target, no_target, 'y', end_token, no_target}));
  EXPECT_EQ(bounds(sample), (std::vector<std::int64_t>{0, 3, 4, 5}));
  EXPECT_EQ(sample.side_inputs.at(1).modality, "image");
  EXPECT_GT(dataset->side_input_bounds().decoding_bytes, 0);

  folder.write("three", "22");
  EXPECT_EQ(bounds(open_path("data.jsonl")->sample(0)), (std::vector<std::int64_t>{0, 2, 3, 4}));
}

TEST_F(SideInputs, TokenIdsMayHaveAPlaceholderForEachFileOrForEachOfItsTokens) {
  for (const std::string ids : {"[5, 299, 299, 6]", "[5, 299, 299, 299, 299, 6]", "[5, -200, -200, 6]"}) {
    const Sample sample = open(fmt::format(R"({{"input_ids": {}, "images": ["three", "one"]}})", ids))->sample(0);
    EXPECT_EQ(sample.tokens, (Ids{5, 0, 0, 0, 0, 6})) << ids;
    EXPECT_EQ(bounds(sample), (std::vector<std::int64_t>{1, 4, 4, 5})) << ids;
  }
  EXPECT_THAT(refusal(R"({"input_ids": [5, 299, 299, 299, 6], "images": ["three", "one"]})"),
              ::testing::HasSubstr("it has 2 images, but 3 <image> placeholders"));
}

TEST_F(SideInputs, WhatThePlanOrTheModelCannotTakeIsRefusedByName) {
  folder.write("five", "55555");
  EXPECT_THAT(refusal(R"({"prompt": "<image>", "text": "y", "image": "five"})"),
              ::testing::HasSubstr("five gives 5 tokens, but the model takes 1 to 4"));
  EXPECT_THAT(refusal(R"({"prompt": "<video>", "text": "y", "video": "one"})"),
              ::testing::HasSubstr("has a video, but the model takes only text and images"));
}

TEST_F(SideInputs, APromptGetsEachFilesDataAndTokens) {
  Sample prompt{.tokens = MarkingTokenizer(tokenizer).encode("<image>x<image>"),
                .side_inputs = listed_inputs({{"image", {folder.path() / "one", folder.path() / "three"}}})};
  prompt.targets.assign(prompt.tokens.size(), no_target);
  const auto data = load_prompt_inputs(prompt, options.side_inputs, options.tokenizer());
  EXPECT_EQ(prompt.tokens, (Ids{0, 'x', 0, 0, 0}));
  EXPECT_EQ(bounds(prompt), (std::vector<std::int64_t>{0, 1, 2, 5}));
  EXPECT_EQ(static_cast<const FileBytes&>(*data.at(1)).bytes, "333");
}

}  // namespace
}  // namespace keel::testing
