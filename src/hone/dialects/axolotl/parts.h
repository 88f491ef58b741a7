#pragma once

#include "hone/dialects/section.h"

namespace hone::dialects {

// Other tasks score whole answers.
inline bool scores_tokens(const std::string& task) { return task == "sft" || task == "pretrain"; }

// The sections `data` and `tokenizer`, for a config that has its `task`.
void add_axolotl_data(Json& config, const Section& keys);

}  // namespace hone::dialects
