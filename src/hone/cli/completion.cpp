#include "hone/cli/completion.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>

#include <algorithm>

#include "hone/config/config.h"
#include "hone/config/keys.h"

namespace hone::cli {
namespace {

constexpr std::string_view kBash = R"sh(_hone() {
  local line=${COMP_LINE:0:COMP_POINT} words candidate help
  read -ra words <<< "$line"
  [[ $line == *[[:space:]] ]] && words+=("")
  COMPREPLY=()
  while IFS=$'\t' read -r candidate help; do
    [[ $candidate == *[.=] ]] && compopt -o nospace
    # Bash replaces only what follows the last word break.
    [[ $line =~ =[^[:space:]]*$ && $COMP_WORDBREAKS == *=* ]] && candidate=${candidate#*=}
    COMPREPLY+=("$candidate")
  done < <("${words[0]/#\~/$HOME}" __complete "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _hone hone
)sh";

constexpr std::string_view kZsh = R"sh(#compdef hone
_hone() {
  local line
  local -a whole partial
  for line in ${(f)"$(${~words[1]} __complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)"}; do
    if [[ ${line%%$'\t'*} == *[.=] ]]; then
      partial+=("${line/$'\t'/:}")
    else
      whole+=("${line/$'\t'/:}")
    fi
  done
  if (( $#whole + $#partial )); then
    _describe hone whole -- partial -S ''
  else
    compset -P '*='
    _files
  fi
}
if [[ $funcstack[1] == _hone ]]; then _hone "$@"; else compdef _hone hone; fi
)sh";

constexpr std::string_view kFish = R"sh(function __hone_candidates
    set -l words (commandline -opc)
    set -l last (commandline -ct)
    $words[1] __complete $words[2..] "$last" 2>/dev/null | string match '?*'
end
complete -c hone -f -n '__hone_candidates >/dev/null' -a '(__hone_candidates)'
)sh";

struct Candidates {
  std::string typed;

  void offer(const std::string& word, const std::string& help = {}) const {
    if (word.starts_with(typed)) fmt::print("{}\t{}\n", word, help);
  }

  void offer_commands(CLI::App& command) const {
    for (const CLI::App* each : command.get_subcommands({})) {
      if (!each->get_group().empty()) offer(each->get_name(), each->get_description());
    }
  }

  void offer_flags(CLI::App& command) const {
    for (const CLI::Option* option : command.get_options()) {
      if (option->get_group().empty()) continue;
      for (const std::string& name : option->get_lnames())
        offer("--" + name, option->get_description());
    }
  }

  // CLI11 tells an option's choices only in the name of its type: TEXT:{a,b}.
  void offer_choices(const CLI::Option& option, const std::string& before = {}) const {
    const std::string type = option.get_type_name();
    const size_t open = type.find('{');
    if (open == std::string::npos) return;
    const std::string list = type.substr(open + 1, type.find('}') - open - 1);
    for (const std::string& choice : config::split(list, ",")) offer(before + choice);
  }

  // One level of a dotted key at a time, and then its choices.
  void offer_keys() const {
    config::Config defaults;
    for (const config::Key& key : config::all_keys(*config::slot_of(defaults).type)) {
      if (key.path.find('[') != std::string::npos) continue;
      const config::Type& type = *key.field.slot.type;
      const config::Kind kind = config::inner_kind(type);
      if (typed.starts_with(key.path + "=")) {
        config::Names choices = key.field.rules.choices;
        if (kind == config::Kind::kBool) choices = {"true", "false"};
        if (kind == config::Kind::kEnum)
          choices = (type.kind == kind ? type : type.element()).names();
        for (const std::string& choice : choices) offer(key.path + "=" + choice);
      } else if (key.path.find('.', typed.size()) == std::string::npos) {
        offer(key.path + (kind == config::Kind::kStruct ? "." : "="), key.field.help);
      }
    }
  }

  void offer_positional(CLI::App& command, size_t index) const {
    const std::vector<CLI::Option*> positionals =
        command.get_options([](CLI::Option* option) { return option->get_positional(); });
    if (positionals.empty()) return;
    const CLI::Option& option = *positionals[std::min(index, positionals.size() - 1)];
    // `job submit` has one list for its config and the overrides.
    const bool is_override =
        option.get_name() == "OVERRIDES" || (option.get_name() == "CONFIG" && index > 0);
    is_override ? offer_keys() : offer_choices(option);
  }
};

// Null unless the word is a flag that needs a value.
const CLI::Option* flag_with_value(const CLI::App& command, const std::string& word) {
  const CLI::Option* option = word.starts_with('-') ? command.get_option_no_throw(word) : nullptr;
  return option != nullptr && option->get_items_expected_min() > 0 ? option : nullptr;
}

// A command may declare its parts only once it is parsed, and asking for help runs nothing.
void declare_lazy_parts(CLI::App& command) {
  try {
    command.parse("--help");
  } catch (const CLI::CallForHelp&) {
    return;
  }
}

}  // namespace

void declare_completion(CLI::App& command) {
  const CLI::Option* shell = command.add_option("SHELL", "The shell that will read the script")
                                 ->check(CLI::IsMember({"bash", "zsh", "fish"}))
                                 ->required();
  command.callback([shell] {
    const auto name = shell->as<std::string>();
    if (name == "bash") fmt::print("{}", kBash);
    if (name == "zsh") fmt::print("{}", kZsh);
    if (name == "fish") fmt::print("{}", kFish);
  });
}

void print_candidates(CLI::App& app, std::span<char* const> words) {
  if (words.empty()) return;
  CLI::App* command = &app;
  const CLI::Option* awaiting = nullptr;
  size_t positionals = 0;
  for (const std::string word : words.first(words.size() - 1)) {
    if (std::exchange(awaiting, nullptr) != nullptr) continue;
    const std::vector<CLI::App*> named =
        command->get_subcommands([&](CLI::App* each) { return each->check_name(word); });
    if (!named.empty()) {
      command = named.front();
      declare_lazy_parts(*command);
    } else if (word.starts_with('-')) {
      awaiting = flag_with_value(*command, word);
    } else {
      ++positionals;
    }
  }
  const Candidates candidates{words.back()};
  const std::string flag = candidates.typed.substr(0, candidates.typed.find('='));
  if (awaiting != nullptr) {
    candidates.offer_choices(*awaiting);
  } else if (const CLI::Option* option = flag_with_value(*command, flag);
             option != nullptr && flag != candidates.typed) {
    candidates.offer_choices(*option, flag + "=");
  } else if (flag.starts_with('-')) {
    candidates.offer_flags(*command);
  } else {
    if (positionals == 0) candidates.offer_commands(*command);
    candidates.offer_positional(*command, positionals);
  }
}

}  // namespace hone::cli
