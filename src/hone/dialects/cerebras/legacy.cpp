#include <algorithm>

#include "hone/base/strings.h"
#include "hone/config/convert.h"
#include "hone/dialects/cerebras/parts.h"

namespace hone::dialects::cerebras {
namespace {

Node take_key(Node& map, std::string_view key) {
  const Node* found = map.find(key);
  if (found == nullptr) return {.origin = map.origin};
  Node value = *found;
  std::erase_if(map.children, [&](const Node& child) { return child.key == key; });
  return value;
}

Node class_of(const std::string& name, Node options) {
  Node named{.form = Node::Form::kMap, .origin = options.origin};
  named.add(name, std::move(options));
  return named;
}

Node scheduler_of(Node rate) {
  if (rate.is_scalar()) return class_of("ConstantLR", class_of("learning_rate", rate));
  if (rate.is_map()) {
    const Node name = take_key(rate, "scheduler");
    if (!name.is_scalar())
      rate.refuse("optimizer.learning_rate.scheduler", "missing; name one, such as Linear");
    take_key(rate, "main_scheduler");
    const bool is_short = find_key_table("cerebras", "scheduler " + name.text) == nullptr;
    return class_of(name.text + (is_short ? "LR" : ""), rate);
  }
  const bool is_chained = std::ranges::any_of(rate.children, [](const Node& part) {
    return part.find("main_scheduler") != nullptr &&
           lowercase(part.find("main_scheduler")->text).starts_with("chained");
  });
  for (Node& part : rate.children) part = scheduler_of(part);
  return class_of(is_chained ? "ChainedScheduler" : "SequentialLR", class_of("schedulers", rate));
}

// A list of them is merged as a map, which says the same.
class Converted {
 public:
  explicit Converted(const Node& file) : root_{.form = Node::Form::kMap, .origin = file.origin} {}

  void put(const std::string& key, const Node& value) {
    if (!value.is_null()) root_.merge(nest_under("trainer." + key, value));
  }
  void move(Node& from, std::string_view keys, const std::string& section) {
    for (const std::string& key : split(keys, " "))
      put(join_keys(section, key), take_key(from, key));
  }
  const Node& root() const { return root_; }

 private:
  Node root_;
};

void convert_optimizer(Node optimizer, Converted& converted) {
  if (optimizer.is_null()) return;
  converted.move(optimizer,
                 "loss_scaling_factor initial_loss_scale steps_per_increase min_loss_scale "
                 "max_loss_scale max_gradient_norm max_gradient_value",
                 "init.precision");
  converted.move(optimizer, "grad_accum_steps", "init.loop");
  if (take_key(optimizer, "log_summaries").to_bool() == true)
    converted.put("init.callbacks.ComputeNorm", {Node::Form::kMap});
  if (const Node rate = take_key(optimizer, "learning_rate"); !rate.is_null())
    converted.put("init.schedulers", scheduler_of(rate));
  const Node type = take_key(optimizer, "optimizer_type");
  if (!type.is_scalar())
    optimizer.refuse("optimizer.optimizer_type", "missing; name one, such as AdamW");
  converted.put("init.optimizer", class_of(type.text, optimizer));
}

void convert_runconfig(const Section& run, Converted& converted) {
  for (const auto& [key, place] :
       {std::pair{"model_dir", "init.model_dir"},
        {"seed", "init.seed"},
        {"target_device", "init.backend.backend_type"},
        {"num_csx", "init.backend.cluster_config.num_csx"},
        {"checkpoint_steps", "init.checkpoint.steps"},
        {"autoload_last_checkpoint", "init.checkpoint.autoload_last_checkpoint"},
        {"log_steps", "init.logging.log_steps"},
        {"load_checkpoint_states", "init.callbacks.LoadCheckpointStates.load_checkpoint_states"},
        {"max_checkpoints", "init.callbacks.KeepNCheckpoints.n"},
        {"summary_dir", "init.loggers.TensorBoardLogger.summary_dir"},
        {"checkpoint_path", "fit.ckpt_path"},
        {"checkpoint_path", "validate.ckpt_path"},
        {"checkpoint_path", "validate_all.ckpt_paths"}}) {
    converted.put(place, run.get(key));
  }
  for (const char* key :
       {"num_steps", "max_steps", "num_epochs", "steps_per_epoch", "eval_frequency", "eval_steps"})
    converted.put(std::string("init.loop.") + key, run.get(key));
}

}  // namespace

Node from_legacy(Translation& translation, const Node& file) {
  const Section top(translation, file, "", "the legacy file");
  Converted converted(file);
  Node model = top.get("model");
  const Node mixed = take_key(model, "mixed_precision");
  converted.put("init.precision.enabled", mixed.is_null() ? string_node("false") : mixed);
  converted.move(model, "fp16_type", "init.precision");
  converted.move(model, "lora_params", "init.callbacks.Lora");
  converted.put("init.model", model);
  converted.put("init.sparsity", top.get("sparsity"));
  convert_optimizer(top.get("optimizer"), converted);
  convert_runconfig(top.section("runconfig", "runconfig"), converted);
  converted.put("fit.train_dataloader", top.get("train_input"));
  for (const char* key :
       {"fit.val_dataloader", "validate.val_dataloader", "validate_all.val_dataloaders"})
    converted.put(key, top.get("eval_input"));
  return converted.root();
}

}  // namespace hone::dialects::cerebras
