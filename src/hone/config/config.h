#pragma once

#include "hone/config/checkpoint.h"
#include "hone/config/data.h"
#include "hone/config/fields.h"
#include "hone/config/model.h"
#include "hone/config/optimizer.h"
#include "hone/config/schedule.h"
#include "hone/config/sparsity.h"
#include "hone/config/tokenizer.h"
#include "hone/config/train.h"

namespace hone::config {

struct Mesh {
  int64_t dp = 1;
  int64_t fsdp = 1;
  int64_t tp = 1;

  void describe(Fields& field) {
    field("dp", dp, "Copies of the model.");
    field("fsdp", fsdp, "Shards of the weights.");
    field("tp", tp, "Shards of each layer.");
  }

  void check(const Written& written) const {
    for (const auto& [axis, size] : {std::pair{"dp", dp}, {"fsdp", fsdp}, {"tp", tp}}) {
      if (size != 1 && size != -1) {
        written.refuse(axis, "more than one process is not supported yet; use 1 or -1");
      }
    }
  }
};

// A callback or logger. Its owner reads `options` with parse_into().
struct Plugin {
  std::string name;
  RawJson options;

  void describe(Fields& field) {
    field("name", name, "Which one; every other key is an option of it.").required().shorthand();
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
  Checkpoint checkpoint;
  Mesh mesh;
  std::vector<Plugin> callbacks;
  std::vector<Plugin> loggers = {{"progress"}, {"jsonl"}, {"tensorboard"}};

  void describe(Fields& field) {
    field("task", task, "What to train for.")
        .choices({"sft", "pretrain"})
        .not_yet({"dpo", "grpo", "distill"});
    field("output_dir", output_dir,
          "The run's folder, or one in a `gs://` or `s3://` bucket; by default `runs/` and the "
          "config's name.")
        .path()
        .free_on_resume();
    field("seed", seed, "Decides new weights, the order of rows and dropout.").at_least(0);
    field("device", device, "Where to compute.").choices({"auto", "cpu", "cuda"}).free_on_resume();
    field("model", model, "The model to train.");
    field("tokenizer", tokenizer, "How text becomes tokens.");
    field("data", data, "What to train and evaluate on.").known_as({"dataset", "datasets"});
    field("optimizer", optimizer, "How gradients change the weights.");
    field("schedule", schedule, "The learning rate over time.").known_as({"lr_scheduler"});
    field("sparsity", sparsity, "Weights that are held at zero; the first match wins.");
    field("train", train, "The length of the run and how each step is computed.");
    field("checkpoint", checkpoint, "When to save the run.").free_on_resume();
    field("mesh", mesh, "Processes along each axis: 1, or -1 for all that are left.")
        .free_on_resume();
    field("callbacks", callbacks, "Run around each step.").free_on_resume();
    field("loggers", loggers, "Where metrics go.").free_on_resume().known_as({"report_to"});
    field.refuse("grpo", "GRPO is not supported yet; remove the section");
  }
};

}  // namespace hone::config
