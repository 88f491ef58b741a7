#include "hone/serve/api_error.h"

#include <nlohmann/json.hpp>

#include "hone/base/json.h"

namespace hone::serve {

std::string ApiError::body() const {
  const auto or_null = [](const char* text) { return text != nullptr ? Json(text) : Json(); };
  const char* clients_fault = status() == 429 ? "rate_limit_error" : "invalid_request_error";
  return dump_json({{"error",
                     {{"message", what()},
                      {"type", status() >= 500 ? "server_error" : clients_fault},
                      {"param", or_null(kind_.param)},
                      {"code", or_null(kind_.code)}}}});
}

}  // namespace hone::serve
