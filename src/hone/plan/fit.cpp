#include "hone/plan/fit.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "hone/base/strings.h"
#include "hone/data/splits.h"
#include "hone/model/cost.h"
#include "hone/model/quantization.h"
#include "hone/model/sharding.h"

namespace hone::plan {
namespace {

// What must be resident at the least.
struct Need {
  int64_t weights, gradients, optimizer, activations;

  int64_t state() const { return weights + gradients + optimizer; }
  int64_t total() const { return state() + activations; }
};

// Other rows may all be short, which only reading them tells.
bool has_full_rows(const config::Config& config) {
  const std::vector<config::Source>& sources = config.data.train;
  return config.data.score_last || config.data.pack.value_or(config.task == "pretrain") ||
         (!sources.empty() && sources[0].path == config::Data::kSynthetic);
}

Need least_need(config::Config config, const model::Model& shapes, const Workload& workload,
                int64_t length, const Budget& budget) {
  if (config.train.remat == config::Remat::kAuto) config.train.remat = config::Remat::kFull;
  if (!config.train.micro_batch_tokens) config.train.micro_batch_tokens = 1;
  const Memory memory =
      plan_resources(config, shapes, {workload.optimizer_bytes}, length, budget).memory;
  // On a CPU, stored weights that are frozen stay in their files.
  const bool stay = config.model.source && !budget.gpu && !config.model.quantize;
  return {stay ? memory.gradients : memory.weights, memory.gradients, memory.optimizer,
          memory.activations + memory.gathered};
}

// Of the layers, as a share of all that is stored.
double share_of_layers(const model::Decoder& decoder) {
  double layers = 0;
  double all = 0;
  for (const auto& [name, value, role] : decoder.parameters()) {
    all += value.numel();
    if (role != model::Role::kEmbedding && role != model::Role::kHead) layers += value.numel();
  }
  return layers / all;
}

// What adapters on 16 bits or on NF4 would need, roughly: trained weights are counted in fp32.
int64_t need_with_adapters(const model::Decoder& decoder, const Need& need, bool in_nf4) {
  constexpr double kNf4Share = 4.5 / 16;
  const double layers = share_of_layers(decoder);
  return static_cast<int64_t>(need.weights / 2. * (in_nf4 ? 1 - layers + kNf4Share * layers : 1)) +
         need.activations;
}

// Each of them is enough alone.
std::vector<std::string> remedies(const config::Config& config, const model::Model& shapes,
                                  const Workload& workload, int64_t length, const Budget& budget) {
  const Need need = least_need(config, shapes, workload, length, budget);
  const int64_t room =
      static_cast<int64_t>(kShareOfMachine * budget.memory) - program_memory(budget);
  const auto fits = [&](const config::Config& changed, const model::Model& model, int64_t tokens) {
    return least_need(changed, model, workload, tokens, budget).total() <= room;
  };
  std::vector<std::string> ways;
  config::Config changed = config;
  changed.train.remat = config::Remat::kAuto;
  if (fits(changed, shapes, length)) ways.emplace_back("train.remat=auto");
  int64_t shorter = std::bit_floor<uint64_t>(length - 1);
  while (shorter >= 2 && !fits(config, shapes, shorter)) shorter /= 2;
  if (shorter >= 2) ways.push_back(fmt::format("data.max_length={}", shorter));
  if (config.model.source && !config.model.lora) {
    if (!budget.gpu || need_with_adapters(shapes.decoder, need, false) < room) {
      ways.emplace_back("model.lora={}");
    } else if (need_with_adapters(shapes.decoder, need, true) < room) {
      ways.emplace_back("model.lora={} and model.quantize=nf4");
    }
  }
  if (config.model.lora && !config.model.quantize && budget.gpu && !shapes.decoder.has_storage()) {
    model::Model quantized = shapes;
    quantize_layers(quantized.decoder, {});
    if (fits(config, quantized, length)) ways.emplace_back("model.quantize=nf4");
  }
  if (need.total() - need.optimizer < room) ways.emplace_back("optimizer.name=adafactor");
  if (config.model.architecture) {
    const double share = share_of_layers(shapes.decoder);
    const auto layers =
        static_cast<int64_t>((room - need.activations - (1 - share) * need.state()) /
                             (share * need.state()) * shapes.decoder.architecture().layers);
    ways.push_back(layers > 0 ? fmt::format("model.architecture.num_hidden_layers={}", layers)
                              : "a lower model.architecture.hidden_size and num_hidden_layers");
  }
  if (need.activations < room) {
    const int64_t shards = std::bit_ceil<uint64_t>(need.state() / (room - need.activations) + 1);
    ways.push_back(fmt::format("mesh.fsdp={} on {} with this much each", shards * budget.mesh.fsdp,
                               budget.gpu ? "devices" : "machines"));
  }
  if (ways.empty()) ways.emplace_back("a smaller model");
  return ways;
}

}  // namespace

std::optional<std::string> find_misfit(const config::Config& config, const model::Model& shapes,
                                       const Workload& workload, const Budget& budget) {
  const model::Architecture& a = shapes.decoder.architecture();
  const int64_t length =
      has_full_rows(config) ? data::resolve_max_length(config, {a.vocab_size, a.max_positions}) : 1;
  const Need need = least_need(config, shapes, workload, length, budget);
  if (need.total() <= budget.memory) return std::nullopt;
  return fmt::format(
      "weights, gradients and optimizer state need {} and activations at least {}, but the process "
      "may use {}; it would fit with {}",
      format_bytes(need.state()), format_bytes(need.activations), format_bytes(budget.memory),
      fmt::join(remedies(config, shapes, workload, length, budget), ", or "));
}

void check_fit(const config::Config& config, const model::Model& shapes, const Workload& workload,
               const Budget& budget) {
  if (config.train.memory_gib) return;
  if (const auto misfit = find_misfit(config, shapes, workload, budget))
    throw InputError("model: {}; or set train.memory_gib to try anyway", *misfit);
}

void check_longest_row(const config::Config& config, const model::Model& shapes,
                       const Workload& workload, int64_t length, const Budget& budget) {
  if (config.data.max_length) return;
  const Need need = least_need(config, shapes, workload, length, budget);
  // Where no row at all would fit, train.memory_gib has asked to try anyway.
  if (need.total() <= budget.memory || need.state() >= budget.memory) return;
  throw InputError(
      "data.max_length: the longest row has {} tokens and needs {} of memory, but the process may "
      "use {}; it would fit with {}. A data.max_length cuts longer rows, or with "
      "data.overlong=drop leaves them out",
      format_count(length), format_bytes(need.total()), format_bytes(budget.memory),
      fmt::join(remedies(config, shapes, workload, length, budget), ", or "));
}

std::string advice_on_memory(const config::Config& config, const Resources* resources,
                             int64_t longest_row) {
  std::vector<std::string> ways;
  if (resources != nullptr) {
    if (config.train.remat != config::Remat::kFull) ways.emplace_back("train.remat=full");
    if (resources->micro_batch_tokens > longest_row) {
      ways.push_back(fmt::format("train.micro_batch_tokens={}", longest_row));
    } else if (longest_row > 2) {
      ways.push_back(fmt::format("data.max_length={}", std::bit_floor<uint64_t>(longest_row - 1)));
    }
  }
  if (config.model.source && !config.model.lora) ways.emplace_back("model.lora={}");
  if (config.model.lora && !config.model.quantize) ways.emplace_back("model.quantize=nf4");
  ways.emplace_back("more GPUs in mesh.fsdp");
  return fmt::to_string(fmt::join(ways, ", or "));
}

}  // namespace hone::plan
