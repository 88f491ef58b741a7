#include <cmath>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/formats/gguf/family.h"
#include "hone/ops/host_tensors.h"

namespace hone::formats::gguf {

namespace {

using model::LayerKind;

class SettingsWriter {
 public:
  SettingsWriter(Writer& writer, const model::Architecture& architecture, const Family& family)
      : writer_(writer), a_(architecture), family_(family) {}

  void write() {
    write_sizes();
    write_scales();
    if (a_.experts > 0) write_experts();
    if (a_.latent.keys > 0) write_latent_attention();
    if (a_.delta_net.value_heads > 0) write_delta_net();
    if (family_.is({"lfm2"})) count("shortconv.l_cache", std::max<int64_t>(a_.convolution_taps, 1));
    if (family_.is({"gemma4"})) write_gemma4();
    if (a_.ropes.empty()) return;
    write_rope(rope_of(/*slides=*/false));
    if (a_.ropes.size() > 1) number("rope.freq_base_swa", rope_of(/*slides=*/true).theta);
  }

 private:
  std::string key(const char* name) const { return family_.name() + "." + name; }
  void count(const char* name, int64_t value) { writer_.set_count(key(name), value); }
  void number(const char* name, double value) { writer_.set_number(key(name), value); }

  // One number if all layers agree, and else a list.
  void by_layer(const char* name, const std::function<int64_t(const LayerKind&)>& of) {
    std::vector<int32_t> values;
    values.reserve(a_.layers);
    for (const LayerKind& kind : a_.layer_kinds) values.push_back(static_cast<int32_t>(of(kind)));
    if (std::ranges::count(values, values[0]) == a_.layers) {
      count(name, values[0]);
    } else {
      writer_.set_list(key(name), values);
    }
  }

  const LayerKind& layer_that(bool slides) const {
    const auto found = std::ranges::find_if(
        a_.layer_kinds, [&](const LayerKind& kind) { return (kind.window > 0) == slides; });
    return found != a_.layer_kinds.end() ? *found : a_.layer_kinds[0];
  }

  const model::Rope& rope_of(bool slides) const {
    return a_.ropes[family_.is({"gemma4"}) ? layer_that(slides).rope.value_or(0) : size_t{slides}];
  }

  void write_sizes() {
    int64_t positions = a_.max_positions;
    const int64_t window = family_.window();
    if (!family_.keeps_window() && window > 0 && window + 1 < positions) {
      log::warn(
          "llama.cpp has no sliding window for this family, so the file's context is the window's "
          "{} tokens",
          window);
      positions = window;
    }
    count("context_length", positions);
    count("vocab_size", a_.vocab_size);
    count("block_count", a_.layers);
    count("embedding_length", a_.hidden_size);
    by_layer("feed_forward_length", &LayerKind::mlp_size);
    count("attention.head_count", a_.heads);
    by_layer("attention.head_count_kv", [](const LayerKind& kind) {
      return kind.mixer == model::Mixer::kConvolution ? 0 : kind.kv_heads;
    });
    const int64_t head_size = layer_that(/*slides=*/false).head_size;
    count("attention.key_length", head_size);
    count("attention.value_length", a_.latent.keys > 0 ? a_.latent.value_size : head_size);
    number(a_.norm == ops::NormKind::kRms ? "attention.layer_norm_rms_epsilon"
                                          : "attention.layer_norm_epsilon",
           a_.norm_eps);
    if (family_.keeps_window() || family_.is({"phi3"}))
      count("attention.sliding_window", family_.keeps_window() ? window : 0);
    if (family_.is({"gptneox"})) writer_.set_flag(key("use_parallel_residual"), a_.is_parallel);
  }

  void write_scales() {
    if (family_.is({"granite", "granitemoe"})) {
      number("attention.scale", a_.attention_scale);
      number("embedding_scale", a_.embedding_scale);
      number("residual_scale", a_.residual_scale);
      number("logit_scale", 1 / a_.logit_scale);
    }
    if (family_.is({"cohere2", "command-r"})) number("logit_scale", a_.logit_scale);
    if (family_.is({"gemma2"})) {
      // It always applies both caps. One this high bends no score that a model reaches.
      const auto cap = [](double stated) { return stated > 0 ? stated : 1e6; };
      number("attn_logit_softcapping", cap(a_.attention_soft_cap));
      number("final_logit_softcapping", cap(a_.logit_soft_cap));
    } else if (a_.logit_soft_cap > 0 || family_.is({"gemma4"})) {
      number("final_logit_softcapping", a_.logit_soft_cap);
    }
  }

  void write_experts() {
    count("expert_count", a_.experts);
    count("expert_used_count", a_.experts_per_token);
    count("expert_feed_forward_length", a_.expert_size);
    if (!a_.names.shared_gate.empty())
      count("expert_shared_feed_forward_length", a_.shared_expert_size);
    if (!family_.is({"deepseek2", "glm4moe"})) return;
    const model::Routing& routing = a_.routing;
    count("expert_shared_count", a_.shared_expert_size / a_.expert_size);
    count("leading_dense_block_count",
          std::ranges::count(a_.layer_kinds, false, &LayerKind::has_experts));
    count("expert_gating_func", routing.is_sigmoid ? 2 : 1);
    number("expert_weights_scale", routing.scale);
    writer_.set_flag(key("expert_weights_norm"), routing.normalizes);
    if (routing.chosen_groups == routing.groups) return;
    count("expert_group_count", routing.groups);
    count("expert_group_used_count", routing.chosen_groups);
  }

  void write_latent_attention() {
    count("attention.q_lora_rank", a_.latent.queries);
    count("attention.kv_lora_rank", a_.latent.keys);
  }

  void write_delta_net() {
    const model::DeltaNetSizes& sizes = a_.delta_net;
    const int64_t period =
        std::ranges::find_if(a_.layer_kinds, &LayerKind::attends) - a_.layer_kinds.begin() + 1;
    bool fits = sizes.key_size == sizes.value_size;
    for (int64_t i = 0; i < a_.layers; ++i)
      fits &= a_.layer_kinds[i].attends() == ((i + 1) % period == 0);
    if (!fits) {
      throw InputError(
          "--format gguf: llama.cpp needs linear attention with keys and values of one size, and "
          "full attention at even steps; use --format hf");
    }
    count("full_attention_interval", period);
    count("ssm.conv_kernel", a_.convolution_taps);
    count("ssm.state_size", sizes.key_size);
    count("ssm.group_count", sizes.key_heads);
    count("ssm.time_step_rank", sizes.value_heads);
    count("ssm.inner_size", sizes.value_heads * sizes.value_size);
    // The pairs that turn with an image's time, height and width. In text all three are the
    // position.
    const auto pairs = static_cast<int32_t>(a_.ropes[0].frequencies.size());
    writer_.set_list(key("rope.dimension_sections"),
                     std::vector{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  }

  void write_gemma4() {
    const int64_t head_size = layer_that(/*slides=*/true).head_size;
    for (const char* name :
         {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"})
      count(name, head_size);
    std::vector<int32_t> slides;
    slides.reserve(a_.layers);
    for (const LayerKind& kind : a_.layer_kinds) slides.push_back(kind.window > 0 ? 1 : 0);
    writer_.set_list(key("attention.sliding_window_pattern"), slides);
    count("attention.shared_kv_layers",
          std::ranges::count_if(a_.layer_kinds,
                                [](const LayerKind& kind) { return kind.keys_from.has_value(); }));
    count("embedding_length_per_layer_input", a_.layer_input_size);
  }

  void write_rope(const model::Rope& rope) {
    count("rope.dimension_count", 2 * std::ssize(rope.frequencies));
    number("rope.freq_base", rope.theta);
    if (rope.type == "linear" || rope.type == "yarn") {
      writer_.set_text(key("rope.scaling.type"), rope.type);
      number("rope.scaling.factor", rope.factor);
    }
    if (rope.type == "yarn" || rope.type == "longrope" || rope.query_growth > 0)
      count("rope.scaling.original_context_length", rope.trained_positions);
    if (rope.type == "yarn" && rope.factor > 1 && family_.is({"deepseek2", "mistral3"})) {
      // mscale_all_dim, of which it takes a tenth for DeepSeek.
      const double tenth = (rope.sharpening - 1) / std::log(rope.factor);
      number("rope.scaling.yarn_log_multiplier", family_.is({"deepseek2"}) ? tenth : 10 * tenth);
    }
    if (rope.query_growth > 0) number("attention.temperature_scale", rope.query_growth);
    const auto add_slowing = [&](const char* name, const std::vector<float>& frequencies) {
      const Tensor factors =
          ops::float_tensor(rope.unscaled_frequencies()).div(ops::float_tensor(frequencies));
      writer_.add(name, model::LazyTensor::of(factors.clamp_max(1e30)), Type::kF32);
    };
    if (rope.type == "llama3" || family_.is({"gemma4"}))
      add_slowing("rope_freqs.weight", rope.frequencies);
    if (rope.type == "longrope") {
      number("rope.scaling.attn_factor", rope.amplitude);
      add_slowing("rope_factors_long.weight", rope.long_frequencies);
      add_slowing("rope_factors_short.weight", rope.frequencies);
    }
  }

  Writer& writer_;
  const model::Architecture& a_;
  const Family& family_;
};

}  // namespace

void add_settings(Writer& writer, const model::Architecture& architecture, const Family& family) {
  SettingsWriter(writer, architecture, family).write();
}

}  // namespace hone::formats::gguf
