#include "hone/launch/log_files.h"

#include <fstream>
#include <functional>
#include <map>

#include "hone/base/log.h"
#include "hone/base/stopwatch.h"
#include "hone/launch/quantities.h"

namespace hone::launch {
namespace {

// Hands on the lines from `offset` on, and moves it past them. A line that is still being written
// waits, unless this is the last look.
void read_new_lines(const fs::path& path, std::streamoff& offset, bool is_last_look,
                    const std::function<void(const std::string&)>& take) {
  std::ifstream file(path, std::ios::binary);
  file.seekg(offset);
  for (std::string line; std::getline(file, line) && (!file.eof() || is_last_look);) {
    offset += std::ssize(line) + 1;
    take(line);
  }
  std::fflush(stdout);
}

}  // namespace

void print_log_files(Launcher& launcher, const Record& record, LogOptions options) {
  constexpr double kSecondsBetweenQuestions = 2;  // A shared scheduler has others to answer.
  const int64_t hosts = record.status().hosts;
  std::map<int64_t, std::streamoff> offsets;
  std::streamoff notes_offset = 0;
  std::optional<Stopwatch> asked;
  for (bool is_last_look = !options.follow;; sleep_for(0.1)) {
    if (!is_last_look && (!asked || asked->seconds() > kSecondsBetweenQuestions)) {
      is_last_look = launcher.status(record.name()).has_ended();
      asked.emplace();
    }
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(record.logs(), ignored)) {
      const auto host = parse_count(entry.path().stem().string());
      if (host && (*host == 0 || !options.main_only)) offsets.try_emplace(*host);
    }
    for (auto& [number, offset] : offsets) {
      const std::string host = std::to_string(number);
      read_new_lines(record.logs() / (host + ".log"), offset, is_last_look,
                     [&](const std::string& line) { print_log_line(host, line, hosts, options); });
    }
    read_new_lines(record.notes(), notes_offset, is_last_look,
                   [](const std::string& line) { log::info("{}", line); });
    if (is_last_look) return;
  }
}

}  // namespace hone::launch
