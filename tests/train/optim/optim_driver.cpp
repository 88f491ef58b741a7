// Answers each JSON line of standard input with one line, for the tests in this folder.
#include <ATen/ops/empty.h>
#include <nlohmann/json.hpp>

#include <cstdio>
#include <fstream>
#include <iostream>

#include "hone/backends/runtime.h"
#include "hone/base/error.h"
#include "hone/dialects/load.h"
#include "hone/ops/autograd.h"
#include "hone/train/optim/optimizer.h"
#include "hone/train/optim/schedule.h"

namespace hone {
namespace {

Json factors(const config::Config& config, const Json& job) {
  const train::Schedule schedule = train::make_schedule(config.schedule, job.at("total"));
  Json values;
  for (int64_t done = 0; done < job.at("total"); ++done) values.push_back(schedule(done));
  return values;
}

char* bytes_of(const Tensor& tensor) { return static_cast<char*>(tensor.data_ptr()); }

// `input` holds the weights and then each step's gradients; `output` gets each step's weights.
Json optimize(const config::Config& config, const Json& job) {
  backends::start_runtime(job.at("threads"));
  std::ifstream input(job.at("input").get<std::string>(), std::ios::binary);
  std::ofstream output(job.at("output").get<std::string>(), std::ios::binary);
  const auto fill = [&](const Tensor& tensor) { input.read(bytes_of(tensor), tensor.nbytes()); };
  std::vector<model::Parameter> parameters;
  for (const Json& entry : job.at("parameters")) {
    const Tensor value = at::empty(entry.at("shape").get<std::vector<int64_t>>());
    fill(value);
    parameters.push_back({entry.at("name"), value.requires_grad_(), entry.at("role")});
  }
  const ops::Context context{.precision = job.at("precision"),
                             .backend = job.at("fused") ? &ops::host() : &ops::reference()};
  const train::Schedule schedule = train::make_schedule(config.schedule, job.at("steps"));
  auto optimizer = std::make_unique<train::Optimizer>(config.optimizer, parameters);
  for (int64_t step = 1; step <= job.at("steps"); ++step) {
    if (step == job.at("restart_at")) {
      const NamedTensors saved = optimizer->state();
      optimizer = std::make_unique<train::Optimizer>(config.optimizer, parameters);
      for (const auto& [name, tensor] : optimizer->state()) tensor.copy_(saved.at(name));
    }
    for (const auto& parameter : parameters) fill(ops::gradient_of(parameter.value));
    optimizer->step(context, {step, schedule(step - 1), job.at("gradient_scale")});
    for (const auto& [name, value, role] : parameters)
      output.write(bytes_of(value), value.nbytes());
  }
  return {};
}

Json answer(const Json& job) {
  Json reply;
  try {
    const config::Config config = dialects::load(job.at("config").get<std::string>());
    reply["resolved"] = config::to_yaml(config);
    reply["result"] = job.contains("total") ? factors(config, job) : optimize(config, job);
  } catch (const InputError& error) {
    reply["refusal"] = error.what();
  }
  return reply;
}

}  // namespace
}  // namespace hone

int main() try {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << hone::dump_json(hone::answer(hone::parse_json(line, "job"))) << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
