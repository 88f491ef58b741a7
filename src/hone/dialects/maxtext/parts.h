#pragma once

#include "hone/dialects/section.h"

namespace hone::dialects::maxtext {

inline constexpr const char* kTable = "the config";

// The file and its parents, the model's file, the arguments and the M_ variables, merged.
Node merge_layers(Translation& translation);

// What the packaged file of this model sets. One that hone cannot train is refused.
Node named_model(const Node& name);

Json architecture_of(const Section& keys);
// The parameters that a key's regular expressions match, or those that they do not.
Names matching_parameters(const Section& keys, std::string_view key, const Json& architecture,
                          bool matches);

}  // namespace hone::dialects::maxtext
