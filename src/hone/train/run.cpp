#include "hone/train/run.h"

#include "hone/model/spread.h"
#include "hone/train/callbacks/squares.h"

namespace hone::train {

const parallel::Placement* Run::placement_of(const std::string& parameter) const {
  const model::Spread* spread = model.decoder.spread();
  return spread != nullptr ? spread->placement_of(parameter) : nullptr;
}

double Run::own_squares(const parallel::Placement* placement, const Tensor& piece) const {
  const bool counts = placement != nullptr ? placement->is_first_copy() : mesh.is_leader();
  return counts ? squares_of(context, piece) : 0;
}

}  // namespace hone::train
