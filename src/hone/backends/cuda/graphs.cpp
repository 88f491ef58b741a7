#include <c10/util/ScopeExit.h>

#include <map>

#include "hone/backends/cuda/backend.h"

namespace hone::backends::cuda {

// Work of a new shape runs as usual, which moves weights and loads kernels. The second time it is
// captured.
class Cuda::Graphs final : public ops::Replay {
 public:
  explicit Graphs(const Cuda& backend) : backend_(backend) {}

  Tensor run(int64_t variant, const Tensors& inputs, const std::function<Tensor()>& work) override {
    std::vector<int64_t> key = {variant};
    for (const Tensor& input : inputs) key.push_back(input.numel());
    const auto [place, is_new] = graphs_.try_emplace(key);
    Graph& graph = place->second;
    if (graph.replay) {
      for (size_t i = 0; i < inputs.size(); ++i) graph.inputs[i].copy_(inputs[i]);
    } else {
      size_t used = 0;
      backend_.uploader_ = [&](const Tensor& values) {
        if (used == graph.constants.size()) graph.constants.push_back(values.to(backend_.device()));
        return graph.constants[used++];
      };
      const auto end = c10::make_scope_exit([&] { backend_.uploader_ = nullptr; });
      if (is_new) return work();
      graph.inputs = inputs;
      graph.replay = driver()->capture([&] { graph.output = work(); });
    }
    graph.replay();
    return graph.output;
  }

 private:
  struct Graph {
    std::function<void()> replay;
    Tensors inputs;
    Tensors constants;  // What the work uploads, which a capture cannot.
    Tensor output;
  };

  const Cuda& backend_;
  std::map<std::vector<int64_t>, Graph> graphs_;
};

std::unique_ptr<ops::Replay> Cuda::make_replay() const {
  return uses(Kernel::kGraph) ? std::make_unique<Graphs>(*this) : nullptr;
}

}  // namespace hone::backends::cuda
