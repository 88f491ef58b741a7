#pragma once

#include "hone/config/accelerators.h"
#include "hone/plan/resources.h"

// How long a step takes, from the model's shapes and the hardware's peaks.
namespace hone::plan {

struct Speeds {
  double peak_flops = 0;  // Of one process.
  double efficiency = 0;  // The share of that which a step's products reach.
  int64_t linked = 1;     // Processes that share the fast links.
  double link_rate = 0;   // Bytes a second.
  double network_rate = 0;
  std::vector<std::string> assumptions;

  static Speeds of(const config::Accelerators& devices);
  // Measures a CPU. Nothing for a GPU, whose peak has to be named.
  static std::optional<Speeds> here(const Resources& resources);
};

struct Forecast {
  int64_t tokens = 0;  // Over all processes.
  double compute_seconds = 0;
  double link_seconds = 0;
  double seconds = 0;
};

Forecast forecast_step(const config::Config& config, const model::Model& shapes, int64_t length,
                       const parallel::Shape& mesh, const Resources& resources,
                       const Speeds& speeds);

// An estimate of a step's speed in int8 over that in `auto`, on this CPU.
double int8_speedup(const model::Decoder& decoder);

}  // namespace hone::plan
