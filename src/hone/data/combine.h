#pragma once

#include <span>
#include <vector>

#include "hone/base/random.h"
#include "hone/data/dataset.h"

// Datasets made of other datasets. None copies a row or keeps a list of rows.
namespace hone::data {

Dataset concatenate(std::vector<Dataset> parts);

// The parts interleaved evenly, each with its weight's share of the rows. It is as long as it
// must be to hold every row of every part, so all parts but one repeat.
Dataset mix(std::span<const Dataset> parts, std::span<const double> weights);

Dataset first_rows(const Dataset& dataset, int64_t count);

struct HoldOut {
  Dataset kept;
  Dataset held;
};

// Holds out a random row from each of `count` equal stretches. Both sides keep their order.
HoldOut hold_out(const Dataset& dataset, int64_t count, Random random);

}  // namespace hone::data
