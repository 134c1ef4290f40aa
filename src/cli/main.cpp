#include "cli/commands.h"

int main(int argc, char** argv) { return static_cast<int>(keel::run_command_line({argv + 1, argv + argc})); }
