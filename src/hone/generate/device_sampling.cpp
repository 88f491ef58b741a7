#include "hone/generate/device_sampling.h"

#include <algorithm>
#include <cmath>

#include "hone/base/error.h"
#include "hone/ops/host_tensors.h"

namespace hone::generate {
namespace {

bool needs_order(const Draw& draw) { return draw.sampling.top_k > 0 || draw.sampling.top_p < 1; }

// As ops::SampleSettings has them. The rows past the draws are padding.
Tensor settings_of(std::span<const Draw> draws, int64_t rows) {
  std::vector<float> all;
  for (int64_t row = 0; row < rows; ++row) {
    const Draw& draw = draws[std::min(row, std::ssize(draws) - 1)];
    const Sampling& own = draw.sampling;
    const double share = own.temperature > 0 ? share_for(own, draw.index) : INFINITY;
    for (const double value :
         {double{sharpness_of(own)}, share, own.top_k > 0 ? 1.0 * own.top_k : INFINITY,
          own.top_p < 1 ? own.top_p : INFINITY, own.min_p, needs_order(draw) ? 1.0 : 0.0})
      all.push_back(static_cast<float>(value));
  }
  return ops::float_tensor(all).view({rows, -1});
}

}  // namespace

std::vector<Choice> choose_on_device(const ops::Backend& backend, Tensor logits,
                                     std::span<const Draw> draws) {
  std::vector<Draw> own(draws.begin(), draws.end());
  for (Draw& draw : own) {  // As on the host, a limit that cuts nothing leaves the order alone.
    if (draw.sampling.top_k >= logits.size(1)) draw.sampling.top_k = 0;
  }
  const Tensor all = backend.sample(logits, backend.upload(settings_of(own, logits.size(0))),
                                    std::ranges::any_of(own, needs_order));
  logits.reset();  // A back end that records would otherwise have to keep them.
  const std::vector<double> values = backend.read({all})[0];
  std::vector<Choice> choices;
  for (const double* row = values.data(); choices.size() < draws.size(); row += 3) {
    if (!std::isfinite(row[1])) throw Error("the model's output is not finite; check its weights");
    choices.push_back(
        {static_cast<int32_t>(row[0]), static_cast<float>(row[1]), static_cast<float>(row[2])});
  }
  return choices;
}

}  // namespace hone::generate
