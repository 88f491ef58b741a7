#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "hone/base/strings.h"
#include "hone/config/keys.h"
#include "hone/dialects/dialects.h"
#include "hone/dialects/rates.h"
#include "hone/dialects/section.h"

namespace hone::dialects {
namespace pax {
namespace {

constexpr int64_t kSummaryEvery = 100;

// A class of lm_cloud, without the `LmCloud` that starts its name.
struct Experiment {
  std::string_view name;
  int64_t layers, width, head_size;
  double rows_per_device;
  MeshSizes mesh;  // A pipeline's stages are its `others`.
  int64_t steps = 10'000'000;
  int64_t length = 1024;

  // These are data-parallel over whatever devices there are.
  bool is_pmap() const { return name.starts_with("Transformer"); }
};

constexpr auto kExperiments = std::to_array<Experiment>({
    {"SpmdTest", 2, 64, 8, 4, {1, 1, 1}},
    {"Spmd2B", 18, 3072, 128, 8, {1, 4, 1}},
    {"Spmd2BLimitSteps", 18, 3072, 128, 8, {1, 4, 1}, 300},
    {"SpmdMultislice2B", 18, 3072, 128, 16, {2, 4, 1}},
    {"Spmd32B", 40, 8192, 128, 8, {1, 16, 4}},
    {"Spmd64B", 51, 10240, 128, 4, {1, 16, 8}},
    {"Spmd128B", 71, 12288, 128, 4, {1, 64, 4}},
    {"Spmd256B", 80, 16384, 128, 4, {1, 64, 8}},
    {"Spmd512B", 102, 20480, 128, 4, {1, 64, 16}},
    {"Spmd1024B", 142, 24576, 128, 2, {1, 256, 8}},
    {"SpmdPipeline9B", 48, 4096, 128, 8, {4, 1, 1, 16}},
    {"SpmdPipeline175B", 96, 12288, 128, 0.75, {1, 1, 16, 8}, 10'000'000, 2048},
    {"SpmdPipelineMultislice2B", 18, 3072, 128, 16, {4, 1, 1, 2}},
    {"SpmdPipelineMultislice2BCircular", 18, 3072, 128, 16, {4, 1, 1, 2}},
    {"TransformerAdam", 32, 1024, 64, 16, {}},
    {"TransformerAdamTest", 2, 1024, 64, 16, {}},
    {"TransformerAdamLimitSteps", 10, 1024, 64, 16, {}, 2000},
});

const Experiment& find_experiment(const Section& flags) {
  const std::string module = "tasks.lm.params.lm_cloud.";
  std::string name = flags.text("exp");
  if (name.starts_with("paxml.")) name.erase(0, 6);
  Names known;
  for (const Experiment& experiment : kExperiments) {
    known.push_back(fmt::format("LmCloud{}", experiment.name));
    if (name == module + known.back()) return experiment;
  }
  flags.refuse("exp", fmt::format("{}; use `{}` followed by {}",
                                  name.empty() ? "missing"
                                               : fmt::format("`{:.100}` is not a dense language "
                                                             "model that hone knows",
                                                             name),
                                  module, either(known)));
}

Json architecture_of(const Experiment& experiment) {
  const bool is_spmd = !experiment.is_pmap();
  Json architecture = {{"model_type", "hone"},
                       {"vocab_size", 32000},
                       {"max_position_embeddings", 1 << 20},
                       {"hidden_size", experiment.width},
                       {"num_hidden_layers", experiment.layers},
                       {"head_dim", experiment.head_size},
                       {"positions", "sinusoidal"},
                       {"embedding_scale_power", 0.5},
                       {"norm", "layer"},
                       {"norm_adds_one", true},
                       {"fused_qkv", is_spmd},
                       {"learned_query_scale", true},
                       {"attn_logit_softcapping", 50},
                       {"hidden_act", is_spmd ? "gelu_new" : "relu"},
                       {"gated_mlp", false},
                       {"mlp_bias", true},
                       {"tie_word_embeddings", true},
                       {"lm_head_bias", true}};
  if (is_spmd) architecture["final_logit_softcapping"] = 30;
  architecture["init"] = {
      {"default", {{"distribution", "uniform"}, {"std", 1}, {"per", "fan_avg"}}},
      {"embedding", {{"std", 1}, {"per", "fan_in"}}}};
  return architecture;
}

void add_optimizer(const Experiment& experiment, Json& config) {
  config["optimizer"] = {
      {"name", "adamw"},      {"betas", {0.9, 0.99}},           {"eps", 1e-6},
      {"weight_decay", 1e-3}, {"decay_norms_and_biases", true}, {"max_update_rms", 1},
      {"max_grad_norm", 5}};
  const double peak = experiment.is_pmap() ? 1e-3 : 2.5e-4;
  set_rates(config,
            through({{0, 0}, {4000, peak}, {4001, peak}, {300'000, peak / 10, "geometric"}}));
}

void add_summaries(const Section& flags, Json& config) {
  Json outputs = Json::array();
  for (const char* figure : {"loss {loss:.6g}", "Steps/sec {steps_per_second:.6g}"}) {
    outputs.push_back({{"format", std::string("summary tensor at step={step:.0f} ") + figure},
                       {"every", kSummaryEvery}});
  }
  config["loggers"] = {"progress", {{"name", "lines"}, {"outputs", outputs}}};
  if (flags.flag("enable_summary_writer"))
    config["loggers"].push_back({{"name", "tensorboard"}, {"copy", "summaries"}});
}

void add_restoring(const Section& flags, bool evaluates, Json& config) {
  if (!flags.has("restore_checkpoint_dir") && !flags.has("restore_checkpoint_step")) return;
  if (!evaluates) {
    flags.refuse(
        flags.has("restore_checkpoint_dir") ? "restore_checkpoint_dir" : "restore_checkpoint_step",
        "is for --mode=eval; to train on from another run, set model.source to its folder");
  }
  const fs::path folder =
      flags.has("restore_checkpoint_dir")
          ? fs::absolute(flags.text("restore_checkpoint_dir"))
          : fs::absolute(flags.translation().output_dir_or(config["output_dir"])) / "checkpoints";
  const std::string step = flags.has("restore_checkpoint_step")
                               ? std::to_string(flags.integer("restore_checkpoint_step"))
                               : "*";
  flags.translation().loaded().checkpoints = {(folder / ("step-" + step)).string()};
}

Section read_flags(Translation& translation) {
  Names switches = split(
      "eval_on_test enable_checkpoint_saving enable_summary_writer alsologtostderr logtostderr "
      "enable_auto_sharding enforce_restore_shape_check exit_after_ondemand_checkpoint "
      "globally_use_hardware_rng jax_enable_checks jax_fully_async_checkpoint multiprocess_gpu "
      "maybe_use_persistence_checkpointing pmap_use_tensorstore tensorstore_use_ocdbt "
      "decode_output_pickle eval_during_decode decode_during_train",
      " ");
  Names words = translation.words();
  Node flags = take_flags(words, switches);
  for (Node& flag : flags.children) {
    if (flag.key.starts_with("fdl.")) flag.key = "fdl";
  }
  if (!words.empty()) {
    flags.refuse(words[0],
                 "is neither a flag of Pax nor a native override, such as train.steps=10");
  }
  return {translation, flags, "--", "flags"};
}

}  // namespace
}  // namespace pax

void translate_pax(Translation& translation) {
  const Section flags = pax::read_flags(translation);
  const pax::Experiment& experiment = pax::find_experiment(flags);
  const bool evaluates = flags.word("mode", {"train", "eval"}) == "eval";
  const MeshSizes mesh =
      experiment.is_pmap() ? MeshSizes{translation.hardware().devices} : experiment.mesh;
  const bool is_fp32 = experiment.is_pmap() || experiment.name == "SpmdPipeline9B";
  Json config = {
      {"task", "pretrain"},
      {"output_dir", flags.has("job_log_dir") ? flags.text("job_log_dir")
                                              : fmt::format("runs/LmCloud{}", experiment.name)},
      {"seed", 1234},
      {"model", {{"architecture", pax::architecture_of(experiment)}}},
      {"data",
       {{"train", Data::kSynthetic},
        {"score_last", true},
        {"max_length", experiment.length},
        {"batch_size", static_cast<int64_t>(experiment.rows_per_device * mesh.size())}}},
      {"train",
       {{"steps", experiment.steps},
        {"precision", is_fp32 ? "fp32" : translation.bfloat16("FPROP_DTYPE")}}},
      {"checkpoint", {{"every", 5000}, {"keep", 10}}},
      {"mesh", translation.mesh_for(mesh)}};
  if (translation.overridden("data.train") == nullptr) config["data"]["synthetic_id"] = 1;
  if (evaluates || flags.flag("eval_on_test")) {
    config["data"]["eval"] = Data::kSynthetic;
    config["train"]["eval_every"] = pax::kSummaryEvery;
  }
  if (!flags.flag("enable_checkpoint_saving"))
    config["checkpoint"] = {{"every_minutes", 0}, {"at_end", false}};
  pax::add_optimizer(experiment, config);
  pax::add_summaries(flags, config);
  pax::add_restoring(flags, evaluates, config);
  translation.add_run(config, fmt::format("LmCloud{}", experiment.name));
}

}  // namespace hone::dialects
