#pragma once

#include <nlohmann/json.hpp>

#include "hone/dialects/section.h"

namespace hone::dialects::tunix {

struct Layered {
  Node config;  // What only the base file sets has a negative strength.
  std::string task;
};

// The base file, the override file, the arguments and the T_ variables, merged.
Layered merge_layers(Translation& translation);

struct NamedModel {
  std::string hub_id;
  Json shape;  // Keys of its config.json.
};

// By a hub id or by Tunix's own name. One that hone cannot train is refused.
std::optional<NamedModel> find_named_model(const Section& model);

// The weights are those of `model`, and the adapters those of `trained`.
void add_model(const Section& model, const Section& trained, const Section& tokenizer,
               Json& config);

MeshSizes read_mesh(const Section& model);
void add_outputs(const Section& training, const Section& model, Json& config);

// Of grpo_main and ppo_main. The number of the rows, if that is known without reading them.
std::optional<int64_t> add_prompts(const Section& keys, bool is_agentic, Json& data);
// For the task that `config` has already.
void convert_reinforcement(const Section& keys, Json& config);

void add_optimizer(Translation& translation, Node keys, const std::string& path, Json& config);

}  // namespace hone::dialects::tunix
