#pragma once

#include "hone/dialects/section.h"

namespace hone::dialects::maxtext {

inline constexpr const char* kTable = "the config";

inline constexpr const char* kDistillationTable = "for distillation";
inline constexpr const char* kRlTable = "for RL";

// Which of MaxText's programs a command line is for. kTrain is pre-training or SFT.
enum class Job { kTrain, kDpo, kDistill, kRl };

// A command line: the program, the file and its parents, the arguments and the M_ variables.
class Layers {
 public:
  explicit Layers(Translation& translation);

  Job job() const { return job_; }
  // With the model's file. In distillation, that is the student's.
  Node merged() const;
  // MaxText gives it the files and teacher_overrides, but not the other arguments.
  Node teacher() const;

 private:
  const Node& find(const Node& arguments, const char* key) const;
  Node with(Node arguments) const;
  Node overrides(const char* key) const;

  fs::path file_;
  Names newer_keys_;
  Node from_files_;
  Node arguments_{Node::Form::kMap};
  Job job_ = Job::kTrain;
};

// Moves the keys of that table out of `merged`.
Section take_section(Translation& translation, Node& merged, const char* table);
// What decides a run in a packaged file of post_train, by its name. Null for another.
const char* packaged_file(const fs::path& file);

// What the packaged file of this model sets. One that hone cannot train is refused.
Node named_model(const Node& name);

// Of the model on the hub that MaxText converts for this name. Empty if it has none.
std::string hub_id_of(const std::string& name);

Json architecture_of(const Section& keys);
// The keys of `model` that say what a run starts from.
Json read_start(const Section& keys, const Json& architecture,
                const std::optional<fs::path>& resumed);

void add_data(const Section& keys, int64_t devices, Json& config);
std::string whole_split(const Section& keys, const char* key);
void add_tokenizer(const Section& keys, Json& config);

Json read_rates(const Section& keys);
// optax's schedule, which distillation and RL have.
Json warmup_and_cosine(const Section& keys, int64_t steps, double final_fraction);
void add_optimizer(const Section& keys, const Json& architecture, const Json& rates, Json& config);

void add_lora(const Section& keys, const Json& architecture, Json& model);
void add_dpo(const Section& keys, Json& config);
void add_distillation(const Section& own, Node teacher, Json& config);
void add_rl(const Section& keys, const Section& own, Json& config);

// Lists as idle, or refuses, the keys that only other blocks read.
void settle_keys_of_blocks(const Section& keys, const std::string& block);
// Refuses a change to any of these keys, which have spaces between them.
void require_usual(const Section& keys, std::string_view all);
// Under transformers' names.
void add_experts(const Section& keys, Json& architecture);
// For a block that is a family of transformers, adds its keys to the sizes and returns true.
bool add_family(const Section& keys, const std::string& block, Json& architecture);
// The parameters that a key's regular expressions match, or those that they do not.
Names matching_parameters(const Section& keys, std::string_view key, const Json& architecture,
                          bool matches);

}  // namespace hone::dialects::maxtext
