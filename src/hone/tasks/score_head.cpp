#include "hone/tasks/score_head.h"

namespace hone::tasks {

data::Example pooled(std::vector<int32_t> tokens, const model::Architecture& architecture,
                     int32_t label) {
  const Json padding = architecture.config.value("pad_token_id", Json());
  while (tokens.size() > 1 && padding == tokens.back()) tokens.pop_back();
  std::vector<int32_t> labels(tokens.size(), data::kUnscored);
  tokens.push_back(0);  // A last token is only a target, and never read.
  labels.push_back(label);
  return {std::move(tokens), std::move(labels)};
}

Tensor scores_of(const Tensor& hidden, const Tensor& weight) {
  return hidden.mm(weight.to(at::kFloat).t()).to(at::kDouble);
}

Tensor log_shares(const Tensor& scores) {
  const Tensor shifted = scores.sub(scores.detach().amax(1, /*keepdim=*/true));
  return shifted.sub(shifted.exp().sum(1, /*keepdim=*/true).log());
}

}  // namespace hone::tasks
