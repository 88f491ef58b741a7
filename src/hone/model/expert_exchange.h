#pragma once

#include "hone/model/blocks/expert_mlps.h"
#include "hone/model/blocks/layer_pass.h"
#include "hone/parallel/pass_scheduler.h"

namespace hone::model {

// Expert parallelism: rows go to the ranks that have their experts, and the results come back.
//
// Those ranks keep nothing between the two directions. The backward pass sends the rows again, and
// their first product is repeated. So a router that favours one rank cannot fill its memory layer
// after layer, and ranks need not differentiate their passes in the same order.
class ExpertExchange final : public parallel::PassHooks {
 public:
  // `layers` has nothing for a dense one.
  ExpertExchange(const parallel::Group& ranks, const ops::Backend& backend, int64_t hidden_size,
                 std::vector<std::optional<ExpertMlps>> layers)
      : ranks_(ranks), backend_(backend), hidden_size_(hidden_size), layers_(std::move(layers)) {}

  // mlps.forward(). They are those of the pass's layer, with or without their adapters.
  Tensor forward(const LayerPass& pass, const ExpertMlps& mlps, const RoutedRows& rows,
                 bool is_unread);

  void enter(int64_t layer, parallel::Direction direction) override;
  void leave(int64_t layer, parallel::Direction direction) override;

 private:
  struct Kind;
  struct Request;

  Tensors send(const Request& request);
  // One round of the ranks. Gives the answer to `own`, unless another kind of request came first.
  std::optional<Tensors> take_turn(const Request* own);
  Request without_rows(const Kind& kind) const;
  // `counts` is [ranks, experts], of the rows that each sends.
  Tensors exchange(const Request& request, const Tensor& counts) const;
  // On rows that have arrived, of which `counts` is [ranks, this rank's experts].
  Tensors compute(const Request& request, Tensors columns, const Tensor& counts) const;

  const parallel::Group& ranks_;
  const ops::Backend& backend_;
  int64_t hidden_size_;
  std::vector<std::optional<ExpertMlps>> layers_;
  const ExpertMlps* open_ = nullptr;  // Of the current layer, while a rank may still ask for them.
};

}  // namespace hone::model
