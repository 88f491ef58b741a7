#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "hone/config/fields.h"

namespace hone::config {

inline bool has_ending(const std::string& module, const std::string& ending) {
  return module == ending || module.ends_with("." + ending);
}

// Exactly one of the two is set.
struct LoraTargets {
  static constexpr const char* kAllLinear = "all-linear";

  std::string pattern;
  std::vector<std::string> names;

  bool all_linear() const { return pattern == kAllLinear; }

  void describe(Fields& field) {
    field("pattern", pattern, "`all-linear`, or a regular expression for a module's whole name.")
        .shorthand();
    field("names", names, "Endings of module names, such as `q_proj`.").shorthand();
  }

  void check(const Written& written) const {
    if (pattern.empty() == names.empty()) {
      written.refuse("", "give `all-linear`, a regular expression or a list of module names");
    }
  }
};

struct Lora {
  int64_t rank = 16;
  Auto<double> alpha;
  double dropout = 0;
  bool rslora = false;
  LoraTargets targets{LoraTargets::kAllLinear, {}};
  bool experts = true;
  bool dora = false;
  std::string init = "peft";
  Names shared_a;
  Names modules_to_save;
  Named<int64_t> rank_pattern;
  Named<double> alpha_pattern;

  double resolved_alpha() const { return alpha.value_or(2.0 * rank); }
  double scale() const { return resolved_alpha() / (rslora ? std::sqrt(rank) : rank); }

  void describe(Fields& field) {
    field("rank", rank, "The inner width of each adapter.")
        .at_least(1)
        .known_as({"r", "lora_rank"});
    field("alpha", alpha, "Adapters are scaled by alpha / rank; `auto` is twice the rank.")
        .above(0)
        .known_as({"lora_alpha"});
    field("dropout", dropout, "Dropout on each adapter's input.")
        .at_least(0)
        .below(1)
        .known_as({"lora_dropout"});
    field("rslora", rslora, "Scale by alpha / sqrt(rank) instead.").known_as({"use_rslora"});
    field("dora", dora, "Also train the length of each row of the weight (DoRA).")
        .known_as({"use_dora"});
    field("targets", targets, "The layers to adapt: a lone string is `pattern`, a list `names`.")
        .known_as({"target_modules"});
    field("experts", experts, "With `false`, the targets leave out a mixture's routed experts.");
    field("init", init, "A starts uniform within 1 / sqrt(inputs), or with `he` sqrt(6 / inputs).")
        .choices({"peft", "he"});
    field("shared_a", shared_a, "Modules of a layer that have one A, such as [k_proj, v_proj].");
    field("modules_to_save", modules_to_save,
          "Modules to train whole beside the adapters, such as [embed_tokens, lm_head].");
    field("rank_pattern", rank_pattern, "Other ranks for some modules, such as {q_proj: 4}.")
        .at_least(1);
    field("alpha_pattern", alpha_pattern, "Other alphas for some modules, such as {q_proj: 8}.")
        .above(0);
  }

  void check(const Written& written) const {
    if (shared_a.size() == 1) written.refuse("shared_a", "sharing takes two modules; add one");
  }
};

struct Quantize {
  std::string type = "nf4";
  int64_t block_size = 64;
  Names modules;

  bool covers(const std::string& module) const {
    return modules.empty() || std::ranges::any_of(modules, [&](const std::string& ending) {
             return has_ending(module, ending);
           });
  }
  bool is_nf4() const { return type == "nf4"; }
  bool operator==(const Quantize&) const = default;

  void describe(Fields& field) {
    field("type", type, "4-bit NormalFloat in blocks, or 8-bit integers with a scale for each row.")
        .choices({"nf4", "int8"})
        .shorthand();
    field("block_size", block_size, "Weights that share a scale: a power of two.")
        .at_least(16)
        .at_most(4096)
        .only_if(is_nf4(), "type is nf4")
        .known_as({"blocksize", "tile_size"});
    field("modules", modules, "Endings of the names of the modules to quantise; by default all.");
  }

  void check(const Written& written) const {
    if (!std::has_single_bit(static_cast<uint64_t>(block_size))) {
      written.refuse("block_size", "use a power of two, such as 64");
    }
  }
};

struct Model {
  std::optional<std::string> source;
  std::optional<RawJson> architecture;
  Auto<double> dropout;
  std::vector<std::string> freeze;
  std::optional<Lora> lora;
  std::optional<Quantize> quantize;
  std::optional<RawJson> shape;
  std::optional<std::string> weights;

  bool starts_at_random() const { return !source && !weights; }

  void describe(Fields& field) {
    field(
        "source", source,
        "A hub id (`owner/name@revision`), a folder, or a `gs://`, `s3://` or `kaggle://` address.")
        .path()
        .known_as({"model_name", "model_name_or_path", "base_model", "name", "path"});
    field("architecture", architecture, "Keys of `config.json`, to start from random weights.");
    field("weights", weights,
          "An Orbax checkpoint of MaxText or Tunix, for the model that `source` or `architecture` "
          "describes.")
        .path();
    field("dropout", dropout,
          "`auto` takes the model's own rates under sft, pretrain and distill, and else none. A "
          "number is the rate on the embeddings and on what each layer adds, with none on "
          "attention.")
        .at_least(0)
        .below(1);
    field("freeze", freeze, "Patterns of parameters not to train, such as `layers.0` or `*.bias`.");
    field("lora", lora,
          "Train LoRA adapters: `{}` takes the defaults, `null` trains every weight.");
    field("quantize", quantize, "Keep the frozen layers in 4 or 8 bits (QLoRA).")
        .known_as({"quantization", "load_in_4bit", "load_in_8bit"});
    field("shape", shape, "Keys of the source's `config.json`, so that a plan needs no download.")
        .free_on_resume();
  }

  void check(const Written& written) const {
    if (!source && !architecture) {
      written.refuse("", "set model.source to a hub id or folder, or give model.architecture");
    }
    if (source && architecture) {
      written.refuse("architecture", "model.source is set too; set one of the two to null");
    }
    if (shape && !source) written.refuse("shape", "it describes model.source; remove it");
    if (quantize && !lora) {
      written.refuse("quantize", "quantised weights cannot be trained; add `model.lora: {}`");
    }
  }
};

}  // namespace hone::config
