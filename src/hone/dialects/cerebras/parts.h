#pragma once

#include "hone/dialects/modules.h"

namespace hone::dialects::cerebras {

// The same run as a file with a `trainer`.
Node from_legacy(Translation& translation, const Node& file);

// Sets model.architecture and what else the model's keys decide.
// With the defaults of the class that its name stands for.
Section open_model(const Section& init);
void add_model(const Section& model, Json& config);
// Their names for the layers' linear modules, each followed by `ending`.
std::vector<ModuleName> linear_modules(const Json& architecture, const std::string& ending);

void add_optimizer(const Section& init, const Section& model, Json& config);
void add_sparsity(const Section& init, Json& config);

}  // namespace hone::dialects::cerebras
