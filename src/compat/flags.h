#pragma once

#include <string>
#include <vector>

#include "config/node.h"

// Command lines in the style of Megatron-LM and transformers' Trainer.
namespace keel {

/// Each word of a saved command line, with its line. Quotes, comments and continued lines are a shell's; nothing is
/// expanded.
std::vector<Node> split_command_line(const std::string& text, const std::string& origin);

/// "--lr-decay-style cosine --fp16" as {lr_decay_style: cosine, fp16: true}. Several values make a list. As in
/// argparse, the last of a repeated flag wins. The first word must be a flag.
Node read_flags(const std::vector<Node>& words);

}  // namespace keel
