#include <gtest/gtest.h>

#include "base/text.h"
#include "mutation.h"
#include "support/scratch_folder.h"
#include "target.h"

namespace keel::fuzz {
namespace {

class Parser : public ::testing::TestWithParam<Target> {};

TEST_P(Parser, AMutatedInputGivesASoundResultOrARefusal) {
  const Target& target = GetParam();
  const testing::ScratchFolder folder;
  const Inputs seeds = target.seeds(folder.path());
  ASSERT_FALSE(seeds.empty());
  for (const std::string& seed : seeds) ASSERT_NO_THROW(target.run(seed, folder.path())) << seed;

  const int rounds = parse_count(environment_variable("KEEL_MUTATIONS").value_or("")).value_or(400);
  int accepted = 0;
  for (int round = 0; round < rounds; ++round) {
    const std::string input = mutated(seeds[round / 3 % seeds.size()], round);
    ASSERT_NO_THROW(accepted += accepts(target, input, folder.path()) ? 1 : 0)
        << "mutation " << round << ": " << printable(input, 4000);
  }
  // Or the mutations would be too wild, or too mild, to show anything.
  EXPECT_GT(accepted, rounds / 50);
  EXPECT_LT(accepted, rounds - rounds / 50);
}

TEST_P(Parser, WhatFuzzingFoundStaysFixed) {
  const testing::ScratchFolder folder;
  for (const std::string& input : input_files("findings", GetParam().name))
    EXPECT_NO_THROW(accepts(GetParam(), input, folder.path())) << printable(input, 4000);
}

INSTANTIATE_TEST_SUITE_P(Every, Parser, ::testing::ValuesIn(all_targets()),
                         [](const auto& test) { return std::string(test.param.name); });

}  // namespace
}  // namespace keel::fuzz
