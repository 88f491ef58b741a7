#include "hone/model/lora.h"
#include "hone/ops/autograd.h"
#include "hone/train/callbacks/builtin.h"

namespace hone::train {
namespace {

// Trains the first A of each group on the gradient of all, and keeps the others equal to it.
class SharedAdapters final : public Callback {
 public:
  void on_start(Run& run) override {
    groups_ = model::sharing_adapters(run.trained, run.config.model.lora.value());
  }

  void after_backward(Run& run, Metrics& /*metrics*/) override {
    for_each_copy([&](const model::Parameter& first, const model::Parameter& copy) {
      const Tensor gradient = ops::gradient_of(copy.value);
      ops::gradient_of(first.value).add_(moved(run, gradient, copy, first));
      gradient.zero_();
    });
  }

  void after_update(Run& run, Metrics& /*metrics*/) override {
    for_each_copy([&](const model::Parameter& first, const model::Parameter& copy) {
      copy.value.copy_(moved(run, first.value, first, copy));
    });
  }

 private:
  template <class Visit>
  void for_each_copy(const Visit& visit) const {
    const at::NoGradGuard no_graph;
    for (const std::vector<model::Parameter>& group : groups_) {
      for (size_t i = 1; i < group.size(); ++i) visit(group[0], group[i]);
    }
  }

  // A process may hold different pieces of the two.
  static Tensor moved(const Run& run, const Tensor& piece, const model::Parameter& from,
                      const model::Parameter& to) {
    const parallel::Placement* placement = run.placement_of(from.name);
    return placement != nullptr ? run.placement_of(to.name)->piece(placement->whole(piece)) : piece;
  }

  std::vector<std::vector<model::Parameter>> groups_;
};

}  // namespace

std::unique_ptr<Callback> make_shared_adapters() { return std::make_unique<SharedAdapters>(); }

}  // namespace hone::train
