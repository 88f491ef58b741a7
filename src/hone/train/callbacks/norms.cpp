#include <algorithm>
#include <cmath>

#include "hone/train/callbacks/builtin.h"
#include "hone/train/callbacks/options.h"
#include "hone/train/callbacks/squares.h"

namespace hone::train {
namespace {

struct NormsOptions {
  int64_t every = 1;
  bool by_layer = false;

  void describe(config::Fields& field) {
    field("every", every, "Steps between measurements.").at_least(1);
    field("by_layer", by_layer, "Also give each layer's gradient and parameter norms.");
  }
};

// `model.layers.3` for all that is in that layer; elsewhere the module, such as `model.norm`.
std::string layer_of(const std::string& parameter) {
  for (size_t dot = parameter.find('.'); dot != std::string::npos;) {
    const size_t next = parameter.find('.', dot + 1);
    if (parameter.find_first_not_of("0123456789", dot + 1) == next)
      return parameter.substr(0, next);
    dot = next;
  }
  return parameter.substr(0, parameter.rfind('.'));
}

struct Layer {
  std::string name;
  Tensors weights;
};

class Norms final : public Callback {
 public:
  explicit Norms(NormsOptions options) : options_(options) {}

  void on_start(Run& run) override {
    for (const model::Parameter& parameter : run.trained) {
      const std::string name = layer_of(parameter.name);
      auto layer = std::ranges::find(layers_, name, &Layer::name);
      if (layer == layers_.end()) layer = layers_.insert(layer, {name});
      layer->weights.push_back(parameter.value);
    }
  }

  void before_update(Run& run, Metrics& metrics) override {
    if (!options_.by_layer || !is_due(run, options_.every)) return;
    for (const Layer& layer : layers_) {
      double squares = 0;
      for (const Tensor& weight : layer.weights) squares += squares_of(run.context, weight.grad());
      metrics.set("grad_norm/" + layer.name, std::sqrt(squares));
    }
  }

  void after_update(Run& run, Metrics& metrics) override {
    if (!is_due(run, options_.every)) return;
    double total = 0;
    for (const Layer& layer : layers_) {
      double squares = 0;
      for (const Tensor& weight : layer.weights) squares += squares_of(run.context, weight);
      if (options_.by_layer) metrics.set("param_norm/" + layer.name, std::sqrt(squares));
      total += squares;
    }
    metrics.set("param_norm", std::sqrt(total));
  }

 private:
  NormsOptions options_;
  std::vector<Layer> layers_;
};

}  // namespace

std::unique_ptr<Callback> make_norms(const config::Plugin& entry, const std::string& key) {
  return std::make_unique<Norms>(read_options<NormsOptions>(entry, key));
}

}  // namespace hone::train
