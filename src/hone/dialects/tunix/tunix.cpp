#include <algorithm>

#include "hone/base/strings.h"
#include "hone/config/text_file.h"
#include "hone/dialects/dialects.h"
#include "hone/dialects/tunix/parts.h"

namespace hone::dialects {
namespace tunix {
namespace {

// The prompts are Tunix's to the letter, since a model that was tuned on one expects it.
constexpr const char* kTranslationPrompt =
    "{% if translation or src %}Translate this into French:\n"
    "{{ translation.en if translation else src }}\n{% endif %}";
constexpr const char* kTranslation = "{{ translation.fr if translation else dst }}";

// The items of a Python tuple in a string, or of a list.
Names tuple_of(const Section& mesh, const char* key) {
  if (mesh.get(key).is_list()) return mesh.texts(key);
  std::string text = mesh.text(key);
  std::erase_if(text,
                [](char c) { return std::string_view("()'\" ").find(c) != std::string::npos; });
  Names items = split(text, ",");
  if (items.back().empty()) items.pop_back();
  return items;
}

void add_translations(const Section& keys, Json& data) {
  Translation& translation = keys.translation();
  if (translation.overridden("data.train") != nullptr) return;
  if (keys.word("dataset_name", {"helsinki-nlp/opus-100", "mtnt/en-fr"}) != "mtnt/en-fr") {
    const std::string source = "hf://datasets/Helsinki-NLP/opus-100?subset=en-fr";
    data.update({{"train", source}, {"eval", source + "&split=validation"}});
    return;
  }
  data.update({{"train", "MTNT/train/train.en-fr.tsv"}, {"eval", "MTNT/valid/valid.en-fr.tsv"}});
  translation.note(
      "dataset_name: hone cannot read TFDS's files; unpack MTNT.1.1.tar.gz of the MTNT project "
      "here "
      "and name the columns with `sed -i '1i id\\tsrc\\tdst' MTNT/*/*.en-fr.tsv`, or set "
      "data.train "
      "to rows of `src` and `dst`");
}

void convert_sft(const Section& keys, Json& config) {
  const Section model = keys.section("model_config", "model_config");
  const Section training = keys.section("training_config", "training_config");
  const Section tokenizer = keys.section("tokenizer_config", "tokenizer_config");
  add_model(model, model, tokenizer, config);
  add_outputs(training, model, config);
  config["mesh"] = keys.translation().mesh_for(read_mesh(model));
  const char* parts = "gradient_accumulation_steps";
  Json data = {
      {"derive", {{"prompt", kTranslationPrompt}, {"completion", kTranslation}}},
      {"tokenize_apart", true},
      {"max_length", keys.integer("max_target_length", 2)},
      {"overlong", "drop"},
      {"batch_size",
       keys.integer("batch_size", 1) *
           (training.has(parts) ? std::min<int64_t>(training.integer(parts, 1), 1 << 20) : 1)},
      {"shuffle", false},
      {"drop_last", true}};
  add_translations(keys, data);
  config["data"] = data;
  Json& train = config["train"];
  if (training.has("max_steps")) train["steps"] = training.integer("max_steps", 1);
  if (keys.has("num_train_epochs"))
    train[training.has("max_steps") ? "max_epochs" : "epochs"] =
        keys.integer("num_train_epochs", 1);
  const int64_t every = training.integer("eval_every_n_steps");
  if (data.contains("eval") || keys.translation().overridden("data.eval") != nullptr)
    train["eval_every"] = every;
  add_optimizer(keys.translation(), keys.get("optimizer_config"), "optimizer_config", config);
  for (const char* key : {"add_bos", "add_eos"})
    tokenizer.list_idle(key, "peft_main adds its own BOS and EOS");
  for (const char* key : {"actor_model_config",
                          "reference_model_config",
                          "rollout_model_config",
                          "rl_training_config",
                          "grpo_config",
                          "rollout_config",
                          "reward_functions",
                          "verl_compatible",
                          "data_source",
                          "data_directory",
                          "apply_chat_template_to_dataset",
                          "train_fraction",
                          "num_batches",
                          "critic_model_config",
                          "ppo_config",
                          "data_module",
                          "data_config",
                          "prompt_key",
                          "training_mode",
                          "agentic_grpo_config",
                          "chat_parser_config",
                          "agent_class_path",
                          "agent_kwargs",
                          "env_class_path",
                          "env_kwargs"}) {
    if (keys.get(key).strength >= 0) keys.list_idle(key, "only grpo_main or ppo_main reads it");
  }
}

}  // namespace

MeshSizes read_mesh(const Section& model) {
  const Section mesh = model.section("mesh", "mesh");
  const Names sizes = tuple_of(mesh, "shape");
  const Names axes = tuple_of(mesh, "axis_names");
  if (sizes.size() != axes.size())
    mesh.refuse("shape",
                "give a size for each of axis_names, as in \"(2,2)\" and \"('fsdp','tp')\"");
  MeshSizes all;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto size = string_node(sizes[i]).to_integer();
    if (!(size >= 1) || *size > (1 << 20) / all.size())
      mesh.refuse("shape", "use whole numbers from 1, as in \"(2,2)\"");
    all.along(axes[i]) *= *size;
  }
  return all;
}

void add_outputs(const Section& training, const Section& model, Json& config) {
  if (!training.has("checkpoint_root_directory") && !model.has("model_name"))
    model.refuse("model_name", "missing; it names the run's folder, so give one");
  const std::string folder = training.has("checkpoint_root_directory")
                                 ? training.text("checkpoint_root_directory")
                                 : "runs/" + fs::path(model.text("model_name")).filename().string();
  config["output_dir"] = folder;
  const Section saving = training.section("checkpointing_options", "checkpointing_options");
  if (saving.has("save_interval_steps"))
    config["checkpoint"]["every"] = saving.integer("save_interval_steps");
  if (saving.has("max_to_keep")) config["checkpoint"]["keep"] = saving.integer("max_to_keep");
  const Section logging = training.section("metrics_logging_options", "metrics_logging_options");
  if (!logging.has("log_dir") || logging.get("log_dir").strength < 0) return;
  // Runs may share log_dir, so each has a folder in it.
  const fs::path run =
      fs::absolute(training.translation().output_dir_or(folder)).lexically_normal();
  const std::string name = logging.has("run_name")
                               ? logging.text("run_name")
                               : (run.has_filename() ? run : run.parent_path()).filename().string();
  const fs::path copy = fs::absolute(expand_home(logging.text("log_dir"))) / name;
  config["loggers"] = {"progress", {{"name", "tensorboard"}, {"copy", copy.string()}}};
}

}  // namespace tunix

void translate_tunix(Translation& translation) {
  const auto [merged, task] = tunix::merge_layers(translation);
  const Section keys(translation, merged, "", "the config");
  Json config;
  config["task"] = task;
  task == "sft" ? tunix::convert_sft(keys, config) : tunix::convert_reinforcement(keys, config);
  translation.add_run(config, keys.origin());
}

}  // namespace hone::dialects
