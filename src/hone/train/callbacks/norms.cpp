#include <algorithm>
#include <cmath>
#include <numeric>

#include "hone/train/callbacks/builtin.h"
#include "hone/train/callbacks/options.h"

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
  std::vector<model::Parameter> parameters;
};

class Norms final : public Observer {
 public:
  explicit Norms(NormsOptions options) : options_(options) {}

  void on_start(Run& run) override {
    for (const model::Parameter& parameter : run.trained) {
      const std::string name = layer_of(parameter.name);
      auto layer = std::ranges::find(layers_, name, &Layer::name);
      if (layer == layers_.end()) layer = layers_.insert(layer, {name});
      layer->parameters.push_back(parameter);
    }
  }

  void before_update(Run& run, Metrics& metrics) override {
    if (!options_.by_layer || !is_due(run, options_.every)) return;
    const std::vector<double> squares =
        squares_by_layer(run, [](const Tensor& weight) { return weight.grad(); });
    for (size_t i = 0; i < layers_.size(); ++i) {
      metrics.set("grad_norm/" + layers_[i].name, std::sqrt(squares[i]));
    }
  }

  void after_update(Run& run, Metrics& metrics) override {
    if (!is_due(run, options_.every)) return;
    const std::vector<double> squares = squares_by_layer(run, std::identity());
    for (size_t i = 0; options_.by_layer && i < layers_.size(); ++i) {
      metrics.set("param_norm/" + layers_[i].name, std::sqrt(squares[i]));
    }
    metrics.set("param_norm", std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0)));
  }

 private:
  std::vector<double> squares_by_layer(const Run& run,
                                       const std::function<Tensor(const Tensor&)>& of) const {
    std::vector<double> squares;
    for (const Layer& layer : layers_) {
      double& sum = squares.emplace_back();
      for (const auto& [name, value, role] : layer.parameters) {
        sum += run.own_squares(run.placement_of(name), of(value));
      }
    }
    run.mesh.sum(squares);
    return squares;
  }

  NormsOptions options_;
  std::vector<Layer> layers_;
};

}  // namespace

std::unique_ptr<Callback> make_norms(const config::Plugin& entry, const std::string& key) {
  return std::make_unique<Norms>(read_options<NormsOptions>(entry, key));
}

}  // namespace hone::train
