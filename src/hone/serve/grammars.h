#pragma once

#include <nlohmann/json.hpp>

#include <memory>
#include <mutex>
#include <span>

#include "hone/base/python_helper.h"
#include "hone/serve/offer.h"

namespace hone::serve {

// Which tokens may come next under a JSON Schema or a grammar. llguidance works that out, in a
// process of its own. Any thread may call it.
class Grammars {
 public:
  static constexpr size_t kMostBytes = 64 << 10;

  struct Compiled {
    int64_t number;
    std::string first_mask;  // As generate::keep_only() takes it.
  };

  // One answer under a grammar.
  struct Cursor {
    const Compiled* grammar = nullptr;
    int64_t choice = 0;
    std::string mask;
    std::vector<int32_t> unread;  // Tokens that came after the mask was made.
    std::string failure;
  };

  Grammars();

  // `source` is {grammar: text}, or {alternatives: [{before, schema, after}]}. What cannot be
  // enforced is an ApiError for `parameter`, which is a literal.
  std::shared_ptr<const Compiled> compile(const Offer& offer, const Json& source,
                                          const char* parameter);
  // Brings each mask up to date, or sets `failure`.
  void advance(std::span<Cursor* const> cursors);

 private:
  Json ask(Json request, const std::string& origin);

  std::mutex mutex_;
  PythonHelper helper_;
  int64_t compiled_ = 0;
  std::mutex release_mutex_;  // Apart, so that an order's end never waits for a compilation.
  std::vector<int64_t> released_;
};

}  // namespace hone::serve
