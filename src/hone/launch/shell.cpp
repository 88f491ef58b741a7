#include "hone/launch/shell.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace hone::launch {

std::string shell_word(std::string_view text) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) || std::string_view("_-./:=,@%+").find(c) != std::string_view::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  // sbatch refuses a script with a carriage return in it, so those are spelt out.
  std::string word = "'";
  for (const char c : text) {
    if (c == '\'') {
      word += R"('\'')";
    } else if (c == '\r') {
      word += R"('$'\r'')";
    } else {
      word += c;
    }
  }
  return word + "'";
}

std::string shell_line(const Arguments& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_word(word);
  return line;
}

std::string shell_exports(const Variables& variables) {
  std::string lines;
  for (const auto& [name, value] : variables) {
    lines += fmt::format("export {}={}\n", name, shell_word(value));
  }
  return lines;
}

std::string shell_file(const fs::path& path, std::string_view content) {
  return fmt::format("printf %s {} >{}\n", shell_word(content), shell_word(path.string()));
}

Arguments stoppable(const std::string& command) {
  // Job control gives the command a process group; its reports are no part of the log.
  constexpr const char* kScript = R"(stop() {
  trap "" TERM INT
  kill -TERM -- -$!
  while kill -0 -- -$!; do sleep 0.1; done
  exit 75
}
exec 3>&2 2>/dev/null
trap stop TERM INT
set -m
bash -c "$1" 2>&3 3>&- &
set +m
wait $!
)";
  return {"bash", "-c", kScript, "hone", command};
}

}  // namespace hone::launch
