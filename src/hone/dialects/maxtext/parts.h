#pragma once

#include "hone/dialects/section.h"

namespace hone::dialects::maxtext {

inline constexpr const char* kTable = "the config";

// The file and its parents, the model's file, the arguments and the M_ variables, merged.
Node merge_layers(Translation& translation);

// What the packaged file of this model sets. One that hone cannot train is refused.
Node named_model(const Node& name);

Json architecture_of(const Section& keys);

// Lists as idle, or refuses, the keys that only other blocks read.
void settle_keys_of_blocks(const Section& keys, const std::string& block);
// Refuses a change to any of these keys, which have spaces between them.
void require_usual(const Section& keys, std::string_view all);
// Under transformers' names.
void add_experts(const Section& keys, Json& architecture);
// For a block that is a family of transformers, adds its keys to the sizes and returns true.
bool add_family(const Section& keys, const std::string& block, Json& architecture);
// The parameters that a key's regular expressions match, or those that they do not.
Names matching_parameters(const Section& keys, std::string_view key, const Json& architecture,
                          bool matches);

}  // namespace hone::dialects::maxtext
