#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace hone {

// Something failed while running: exit status 1.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(fmt::format(message, std::forward<Args>(args)...)) {}
};

// The user's config or input is wrong: exit status 2. The message reads "where: cause; remedy".
class InputError : public Error {
 public:
  using Error::Error;
};

// A signal stopped the run and its checkpoint is saved: exit status 75.
class Interrupted : public Error {
 public:
  using Error::Error;
};

// States what the calling code must guarantee; a failure is a bug, not bad input.
template <class... Args>
void require(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) [[unlikely]] {
    throw Error(message, std::forward<Args>(args)...);
  }
}

}  // namespace hone
