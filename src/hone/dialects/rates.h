#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <vector>

#include "hone/base/json.h"
#include "hone/dialects/translation.h"

// Learning rates as the sources give them: a native schedule whose factors are rates.
namespace hone::dialects {

struct Corner {
  double step;
  double rate;
  const char* path = "linear";
  double power = 1;
};

Json through(const std::vector<Corner>& corners);
inline Json constant_rate(double rate) { return through({{0, rate}}); }
// rate * gamma ^ (step / every), by whole powers if it is a staircase.
Json decaying(double rate, double gamma, int64_t every, bool staircase);

struct Phase {
  Json rates;
  double steps = 0;  // The last phase needs none.
};

// Each counts from its own step 0.
Json in_turn(const std::vector<Phase>& phases);
// Divided by its rate at step 0.
Json relative(Json rates);

// Sets optimizer.learning_rate to the peak, and the schedule in its plainest form.
void set_rates(Json& config, Json rates);

}  // namespace hone::dialects
