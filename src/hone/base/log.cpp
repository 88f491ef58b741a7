#include "hone/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <string>

#include "hone/base/strings.h"
#include "hone/base/urls.h"

namespace hone::log {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";

struct Console {
  Console() { messages.set_pattern("%v"); }

  std::mutex mutex;
  spdlog::logger messages{"hone", std::make_shared<spdlog::sinks::stderr_sink_st>()};
  std::string bar;
  std::atomic<bool> is_muted = false;
};

thread_local int quiet_scopes = 0;

Console& console() {
  static Console& instance = *new Console;  // Never destroyed, since handlers at exit still log.
  return instance;
}

void draw(std::string_view line) { fmt::print(stderr, "{}{}", kEraseLine, line); }

int terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string_view prefix(Level level) {
  if (level == Level::kInfo) return "";
  const bool has_colour = on_terminal() && !environment("NO_COLOR");
  if (level == Level::kWarning) return has_colour ? "\x1b[1;33mwarning:\x1b[0m " : "warning: ";
  return has_colour ? "\x1b[1;31merror:\x1b[0m " : "error: ";
}

// Messages quote users' files, whose control characters must not drive the terminal.
std::string printable(std::string_view message) {
  std::string text;
  for (const char c : message) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 && c != '\n' && c != '\t') {
      text += fmt::format("\\x{:02x}", byte);
    } else {
      text += c;
    }
  }
  return text;
}

}  // namespace

void write(Level level, std::string_view message) {
  Console& out = console();
  if (out.is_muted || quiet_scopes > 0) return;
  const std::scoped_lock lock(out.mutex);
  if (!out.bar.empty()) draw("");
  out.messages.info("{}{}", prefix(level), printable(redact_urls(message)));
  if (!out.bar.empty()) draw(out.bar);
}

void mute() { console().is_muted = true; }

Quiet::Quiet() { ++quiet_scopes; }
Quiet::~Quiet() { --quiet_scopes; }

bool on_terminal() {
  if (console().is_muted) return false;
  const char* term = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (term == nullptr || std::string_view(term) != "dumb");
}

void show_bar(std::string_view label, double fraction, std::string_view details) {
  if (!on_terminal()) return;
  // One column stays free: a line that wraps cannot be erased.
  const int columns = terminal_width() - 1;
  const int width =
      std::clamp(columns - static_cast<int>(label.size() + details.size()) - 4, 5, 30);
  const int filled = static_cast<int>(std::clamp(fraction, 0.0, 1.0) * width);
  Console& out = console();
  const std::scoped_lock lock(out.mutex);
  out.bar =
      fmt::format("{} [{:<{}}] {}", printable(label), std::string(filled, '='), width, details)
          .substr(0, columns);
  draw(out.bar);
}

void clear_bar() {
  Console& out = console();
  const std::scoped_lock lock(out.mutex);
  if (!out.bar.empty()) draw("");
  out.bar.clear();
}

}  // namespace hone::log
