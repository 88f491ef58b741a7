#pragma once

#include <string>
#include <utility>

#include "hone/base/error.h"

namespace hone::serve {

// Why one request gets no answer. Its message goes to the client and never to the log.
class ApiError : public Error {
 public:
  // `param` and `code` are the fields of OpenAI's errors, and must be literals or null.
  struct Kind {
    int status = 400;
    const char* param = nullptr;
    const char* code = nullptr;
  };

  template <class... Args>
  ApiError(Kind kind, fmt::format_string<Args...> message, Args&&... args)
      : Error(message, std::forward<Args>(args)...), kind_(kind) {}

  int status() const { return kind_.status; }
  std::string body() const;

 private:
  Kind kind_;
};

}  // namespace hone::serve
