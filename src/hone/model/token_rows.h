#pragma once

#include <span>

#include "hone/model/decoder.h"

// The rows of the embedding and the head for tokens that a config names.
namespace hone::model {

// Makes room for the ids from `first_new` on, and starts their rows at the mean of the earlier
// ones, which barely changes the model's predictions. With `apart`, the tables stay frozen and the
// rows of all `ids` are trained in their place, unless a table is a copy that is trained whole.
void prepare_rows(Decoder& decoder, std::span<const int32_t> ids, int64_t first_new, bool apart);

// Sets the rows from `first_new` on to that mean, in place.
void start_at_mean(const Tensor& table, int64_t first_new);

// The ids of the embedding's or the head's trained rows.
std::vector<int32_t> trained_ids(const std::optional<ops::TrainedRows>& rows);

}  // namespace hone::model
