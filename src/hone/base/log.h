#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

// Messages for the user, on standard error. Safe to call from any thread.
namespace hone::log {

enum class Level { kInfo, kWarning, kError };

void write(Level level, std::string_view message);

template <class... Args>
void info(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::kInfo, fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void warn(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::kWarning, fmt::format(message, std::forward<Args>(args)...));
}

// Drops every message from now on, in a process for which another speaks.
void mute();

// Drops the calling thread's messages while it lives.
class Quiet {
 public:
  Quiet();
  Quiet(const Quiet&) = delete;
  Quiet& operator=(const Quiet&) = delete;
  ~Quiet();
};

bool on_terminal();

// Draws "label [====    ] details" below the messages, in place of the last bar. Does nothing
// unless on_terminal().
void show_bar(std::string_view label, double fraction, std::string_view details);
void clear_bar();

}  // namespace hone::log
