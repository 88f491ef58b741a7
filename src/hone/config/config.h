#pragma once

#include "hone/config/checkpoint.h"
#include "hone/config/data.h"
#include "hone/config/distill.h"
#include "hone/config/dpo.h"
#include "hone/config/eval.h"
#include "hone/config/fields.h"
#include "hone/config/grpo.h"
#include "hone/config/job.h"
#include "hone/config/kto.h"
#include "hone/config/mesh.h"
#include "hone/config/model.h"
#include "hone/config/optimizer.h"
#include "hone/config/ppo.h"
#include "hone/config/reward_model.h"
#include "hone/config/schedule.h"
#include "hone/config/sparsity.h"
#include "hone/config/tokenizer.h"
#include "hone/config/train.h"

namespace hone::config {

// A callback or logger. Its owner reads `options` with parse_into().
struct Plugin {
  std::string name;
  RawJson options;

  bool is_python() const { return is_python_file(name); }

  void describe(Fields& field) {
    field("name", name, "Which one, or `FILE.py:CLASS`; every other key is an option of it.")
        .required()
        .shorthand();
    field.rest(options);
  }
};

struct Config {
  std::string task = "sft";
  std::string output_dir;  // Never empty once loaded.
  int64_t seed = 0;
  std::string device = "auto";
  Model model;
  Tokenizer tokenizer;
  Data data;
  Optimizer optimizer;
  Schedule schedule;
  std::vector<Sparsity> sparsity;
  Train train;
  Eval eval;
  Checkpoint checkpoint;
  Mesh mesh;
  std::vector<Plugin> callbacks;
  std::vector<Plugin> loggers = {{"progress"}, {"jsonl"}, {"tensorboard"}};
  // The one that `task` names is set once loaded.
  std::optional<Grpo> grpo;
  std::optional<Ppo> ppo;
  std::optional<Dpo> dpo;
  std::optional<Kto> kto;
  std::optional<RewardModel> reward;
  std::optional<Distill> distill;
  std::optional<Job> job;

  // No key: those that the user left out, each with the value that loading gave it.
  Named<std::string> defaults;

  // The task's section, if it is grpo or ppo; else null.
  const Reinforcement* reinforcement() const;
  Reinforcement* reinforcement();
  // Whether the loss is the cross-entropy or KL of each token, so that rows can be packed.
  bool learns_tokens() const { return task == "sft" || task == "pretrain" || task == "distill"; }
  // Whether the model before the first step is needed throughout.
  bool has_reference() const;

  void describe(Fields& field) {
    field("task", task, "What to train for.")
        .choices({"sft", "pretrain", "dpo", "kto", "reward", "grpo", "ppo", "distill"})
        .instead({"orpo", "ipo", "simpo"},
                 "it is a loss of DPO; set `task: dpo` and `dpo.loss: {}`")
        .instead({"dapo", "dr_grpo", "gspo", "rloo", "cispo"},
                 "it is a variant of GRPO; set `task: grpo` and `grpo.variant: {}`")
        .instead({"rm", "classify", "classification"}, "it trains a head; set `task: reward`")
        .instead({"lora", "qlora"},
                 "it is a way to train under any task; set `task: sft` and `model.lora`");
    field("output_dir", output_dir,
          "The run's folder, or one in a `gs://` or `s3://` bucket; by default `runs/` and the "
          "config's name.")
        .path()
        .free_on_resume();
    field("seed", seed, "Decides new weights, the order of rows and dropout.").at_least(0);
    field("device", device,
          "Where to compute; `auto` takes the TPUs or GPUs if there are any. `xla` takes the PJRT "
          "plug-in that `HONE_PJRT_PLUGIN` names.")
        .choices({"auto", "cpu", "cuda", "tpu", "xla"})
        .free_on_resume();
    field("model", model, "The model to train.");
    field("tokenizer", tokenizer, "How text becomes tokens.");
    field("data", data, "What to train and evaluate on.").known_as({"dataset", "datasets"});
    field("optimizer", optimizer, "How gradients change the weights.");
    field("schedule", schedule, "The learning rate over time.").known_as({"lr_scheduler"});
    field("sparsity", sparsity, "Weights that are held at zero; the first match wins.");
    field("train", train, "The length of the run and how each step is computed.");
    field("eval", eval, "What an evaluation scores beside the loss, and when.").free_on_resume();
    field("checkpoint", checkpoint, "When to save the run.").free_on_resume();
    field("mesh", mesh, "Processes along each axis; -1 is all that are left.").free_on_resume();
    field("callbacks", callbacks, "Run around each step.").free_on_resume();
    field("loggers", loggers, "Where metrics go.").free_on_resume().known_as({"report_to"});
    field("grpo", grpo, "For `task: grpo`: sampling, rewards and the objective.");
    field("ppo", ppo, "For `task: ppo`: the same, and the critic.");
    field("dpo", dpo, "For `task: dpo`.");
    field("kto", kto, "For `task: kto`.");
    field("reward", reward, "For `task: reward`: a reward model or a classifier.");
    field("distill", distill, "For `task: distill`.");
    field("job", job, "Where and how `hone job submit` runs this config.").free_on_resume();
  }

  void check(const Written& written);
};

}  // namespace hone::config
