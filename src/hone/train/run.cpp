#include "hone/train/run.h"

#include "hone/model/sharding.h"
#include "hone/ops/update.h"

namespace hone::train {

const parallel::Placement* Run::placement_of(const std::string& parameter) const {
  if (const auto other = other_placements.find(parameter); other != other_placements.end())
    return other->second;
  const model::Sharding* sharding = model.decoder.sharding.get();
  return sharding != nullptr ? sharding->placement_of(parameter) : nullptr;
}

bool Run::counts_here(const parallel::Placement* placement) const {
  return placement != nullptr ? placement->is_first_copy() : mesh.rank() < mesh.controllers();
}

double Run::own_squares(const parallel::Placement* placement, const Tensor& piece) const {
  if (!counts_here(placement) || !piece.defined()) return 0;
  return ops::sum_of_squares(context, piece.detach().to(at::kFloat).contiguous()).item<double>();
}

}  // namespace hone::train
