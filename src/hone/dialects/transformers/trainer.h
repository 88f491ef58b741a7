#pragma once

#include "hone/dialects/section.h"

// What the programs that are built on transformers' Trainer share: TRL, LLaMA-Factory and Axolotl.
namespace hone::dialects {

// The keys of a file, under those of the command line. Without `keeps_nulls`, a null is no key.
Node read_arguments(Names words, const std::string& program, bool keeps_nulls);

// Moves the keys of transformers' TrainingArguments out of the map.
Section take_training_arguments(Translation& translation, Node& map);

// The keys that Axolotl names otherwise.
struct TrainerKeys {
  const char* batch = "per_device_train_batch_size";
  const char* epochs = "num_train_epochs";
  const char* optimizer = "optim";
  const char* schedule = "lr_scheduler_type";
};

// Adds all but the model and the rows to a config that has those. `devices` is 0 for all there are.
void add_training(Json& config, const Section& keys, const TrainerKeys& names = {},
                  int64_t devices = 0);
// The rest of TrainingArguments.
void add_training_arguments(Json& config, const Section& keys, int64_t devices = 0);
void add_logger(Json& config, Json logger);

// model.source, from the keys that hold the name and the revision.
std::string model_source(const Section& keys, std::string_view name, std::string_view revision);
// model.lora.targets, from peft's `target_modules` and `target_parameters`.
void set_lora_targets(Json& lora, const Section& keys, std::string_view modules,
                      std::string_view parameters);

// As `datasets.load_dataset` takes them.
struct HubDataset {
  std::string path;
  std::string subset;
  std::string split = "train";  // It may end in a slice, such as [:20%].
  Names files;
  std::string revision;
};
// Entries of data.train. A fault is one of `key`.
Json sources_of(const HubDataset& dataset, const Section& keys, std::string_view key);
// The same for data.eval, which has no slices.
Names evaluation_sources_of(const HubDataset& dataset, const Section& keys, std::string_view key);

// For data.derive: a text as it is, and a column, which is one of `key` if it is no plain name.
std::string jinja_text(std::string_view text);
std::string jinja_name(const std::string& column, const Section& keys, std::string_view key);

}  // namespace hone::dialects
