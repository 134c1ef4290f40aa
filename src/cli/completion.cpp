#include "cli/completion.h"

#include <fmt/format.h>

#include "base/text.h"
#include "config/settings.h"

namespace keel {
namespace {

std::string override_starts() {
  RunConfig config;
  std::vector<std::string> keys;
  for (const Setting& setting : settings_of(config)) keys.push_back(setting.key + "=");
  return join(keys, " ");
}

/// The body of a `case` on the command, which bash and zsh spell alike.
std::string cases(const std::vector<CommandWords>& commands) {
  std::string text;
  for (const CommandWords& command : commands) {
    text += fmt::format("    {}) offers=\"{}{}\";;\n", command.name, join(command.flags, " "),
                        command.takes_settings ? " $keys" : "");
  }
  return text;
}

std::string names(const std::vector<CommandWords>& commands) {
  std::string text;
  for (const CommandWords& command : commands) text += command.name + " ";
  return text + "--help --version";
}

constexpr const char* bash_script = R"script(_keel() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} offers= keys="{keys}"
  case ${{COMP_WORDS[1]}} in
{cases}  esac
  ((COMP_CWORD == 1)) && offers="{names}"
  COMPREPLY=()
  # An empty word, and the value after a key, are left to the completion of file names.
  if ((COMP_CWORD > 1)) && [[ -z $word || $word == = || ${{COMP_WORDS[COMP_CWORD - 1]}} == = ]]; then return; fi
  mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$word")
  if ((COMP_CWORD > 1 && ${{#COMPREPLY[@]}} > 0)); then mapfile -t -O ${{#COMPREPLY[@]}} COMPREPLY < <(compgen -f -- "$word"); fi
  if [[ ${{COMPREPLY[0]-}} == *= ]]; then compopt -o nospace 2>/dev/null || :; fi
}}
complete -o default -F _keel keel
)script";

constexpr const char* zsh_script = R"script(#compdef keel
_keel() {{
  local offers= keys="{keys}"
  if ((CURRENT == 2)); then compadd -- {names}; return; fi
  compset -P '*=' && {{ _files; return; }}
  case $words[2] in
{cases}  esac
  compadd -S '' -- ${{(M)${{=offers}}:#*=}}
  compadd -- ${{${{=offers}}:#*=}}
  _files
}}
if [[ $funcstack[1] == _keel ]]; then _keel "$@"; else compdef _keel keel; fi
)script";

std::string fish_script(const std::vector<CommandWords>& commands) {
  std::string text;
  for (const CommandWords& command : commands) {
    text += fmt::format("complete -c keel -f -n __fish_use_subcommand -a {} -d \"{}\"\n", command.name,
                        command.description);
    const std::string start = fmt::format("complete -c keel -n '__fish_seen_subcommand_from {}'", command.name);
    for (const std::string& flag : command.flags)
      text += fmt::format("{} {}\n", start, flag.starts_with("--") ? "-l " + flag.substr(2) : "-s " + flag.substr(1));
    if (command.takes_settings) text += fmt::format("{} -a '{}'\n", start, override_starts());
  }
  return text;
}

}  // namespace

std::string completion_script(const std::string& shell, const std::vector<CommandWords>& commands) {
  if (shell == "fish") return fish_script(commands);
  return fmt::format(fmt::runtime(shell == "zsh" ? zsh_script : bash_script), fmt::arg("keys", override_starts()),
                     fmt::arg("cases", cases(commands)), fmt::arg("names", names(commands)));
}

}  // namespace keel
