#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/convert.h"
#include "hone/config/keys.h"
#include "hone/config/text_file.h"
#include "hone/dialects/cerebras/parts.h"
#include "hone/dialects/dialects.h"

namespace hone::dialects {
namespace cerebras {
namespace {

// `DIR/checkpoint_1000.mdl` is our `DIR/checkpoints/step-1000`, and so for a glob.
std::string own_checkpoint(const Section& keys, const char* key, const std::string& text) {
  const fs::path path = expand_home(text);
  std::error_code ignored;
  if (fs::is_regular_file(path, ignored)) {
    keys.refuse(key,
                fmt::format("hone cannot read {}, which is in Cerebras's format; convert it to "
                            "Hugging Face's with `cszoo checkpoint convert`, and name that folder",
                            text));
  }
  std::string name = path.filename().string();
  if (name.ends_with(".mdl")) name.resize(name.size() - 4);
  if (name.starts_with("checkpoint_")) {
    name.erase(0, name.find('_') + 1);
  } else if (name == "*" || name == "checkpoint*") {
    name = "*";
  } else {
    return path.string();
  }
  return (path.parent_path() / "checkpoints" / ("step-" + name)).string();
}

// Before the model's keys are read, since another kind of model has others.
void check_name(const Section& init) {
  const Node* name = init.get("model").find("name");
  const Names known = {"gpt2", "gpt3",  "llama", "mistral", "gemma2",     "starcoder", "santacoder",
                       "btlm", "bloom", "jais",  "mixtral", "llamamodel", "gptj",      "falcon"};
  if (name == nullptr || std::ranges::count(known, lowercase(name->text)) > 0) return;
  const bool is_encoder =
      name->text.starts_with("bert") || name->text == "t5" || name->text.starts_with("esm");
  name->refuse(init.name_of("model.name"),
               fmt::format("hone does not support `{:.60}`{}; use {}", name->text,
                           is_encoder ? ", which has an encoder" : "",
                           either({known.begin(), known.begin() + 7})));
}

Json sources_of(const Section& loader) {
  const std::string processor =
      loader.word("data_processor", {"gpthdf5mapdataprocessor", "gpthdf5dataprocessor",
                                     "hdf5dataprocessor", "hdf5iterabledataprocessor",
                                     "dummydataprocessor", "dummyiterabledataprocessor"});
  if (processor.starts_with("dummy")) return Data::kSynthetic;
  const auto files_in = [](const std::string& folder) {
    return (fs::path(folder) / "*.h5").string();
  };
  Json sources = Json::array();
  for (const std::string& folder : loader.texts("data_dir")) sources.push_back(files_in(folder));
  if (sources.empty() == !loader.has("mixture"))
    loader.refuse("data_dir", "give either this or `mixture`");
  for (const Node& item : loader.items("mixture")) {
    const Section part(loader.translation(), item, loader.name_of("mixture."), "mixture");
    if (part.texts("data_dir").size() != 1)
      part.refuse("data_dir", "name one folder for each weight");
    sources.push_back(
        {{"path", files_in(part.texts("data_dir")[0])}, {"weight", part.number("weight")}});
  }
  return sources;
}

// LoRA's targets name classes of modules.
std::string glob_of_class(const std::string& name) {
  if (name == "Linear" || name.starts_with("TransformerDecoder")) return "*";
  if (name.ends_with("Attention")) return "*self_attn*";
  return name.starts_with("FeedForward") ? "*ffn*" : "*" + name + "*";
}

// One `trainer` of the file.
class Trainer {
 public:
  Trainer(Translation& translation, const Node& trainer, const Section& flags, std::string verb)
      : translation_(translation),
        flags_(flags),
        verb_(std::move(verb)),
        trainer_(translation, trainer, "trainer.", "trainer"),
        init_(trainer_.section("init", "init")),
        loop_(init_.section("loop", "loop")),
        action_(trainer_.section(verb_, verb_)),
        folder_(translation.output_dir_or(flags.has("model_dir") ? flags.text("model_dir")
                                                                 : init_.text("model_dir"))) {}

  const std::string& folder() const { return folder_; }

  // `done` is the step from which num_steps counts.
  Json convert(int64_t done) {
    check_name(init_);
    const Section model = open_model(init_);
    config_ = {{"task", "pretrain"}, {"output_dir", folder_}};
    if (init_.has("seed")) config_["seed"] = init_.integer("seed");
    add_model(model, config_);
    config_["data"] = {{"max_length", model.integer("max_position_embeddings")},
                       {"score_last", true},
                       {"pack", false}};
    add_backend();
    add_precision();
    add_checkpointing();
    add_callbacks();
    add_loggers();
    if (verb_ == "fit") {
      add_optimizer(init_, model, config_);
      add_length(done);
      add_training_data();
      add_sparsity(init_, config_);
      add_start();
    } else {
      select_checkpoints();
    }
    add_validation();
    return config_;
  }

 private:
  void add_backend() {
    const Section backend = init_.section("backend", "backend");
    const Section cluster = backend.section("cluster_config", "cluster_config");
    const Names devices = {"csx", "cpu", "gpu"};
    if (init_.has("device") && init_.has("backend"))
      init_.refuse("device", "`backend` is set too; keep one of them");
    if (init_.has("device")) device_ = init_.word("device", devices);
    if (backend.has("backend_type")) device_ = backend.word("backend_type", devices);
    if (flags_.has("target_device")) device_ = flags_.word("target_device", devices);
    if (device_ == "cpu") {
      config_["device"] = "cpu";
      return;
    }
    const auto& [count, name, slices, is_compiled] = translation_.hardware();
    if (device_ == "csx") {
      const int64_t systems =
          flags_.has("num_csx") ? flags_.integer("num_csx", 1) : cluster.integer("num_csx", 1);
      translation_.note("the config's {} CSX system{} replaced by {}, with the same global batch",
                        systems, systems == 1 ? " is" : "s are", name);
    } else if (device_ == "gpu" && name == Hardware().name) {
      translation_.note("the config's GPU is replaced by {}", name);
    }
    if (count > 1 && translation_.overridden("mesh") == nullptr)
      config_["mesh"] =
          slices > 1 ? Json{{"dp", slices}, {"fsdp", count / slices}} : Json{{"fsdp", count}};
  }

  void add_precision() {
    const Section precision = init_.section("precision", "precision");
    config_["optimizer"]["max_grad_norm"] =
        precision.has("max_gradient_norm") ? precision.number("max_gradient_norm") : 0;
    if (precision.has("max_gradient_value"))
      config_["optimizer"]["max_grad_value"] = precision.number("max_gradient_value");
    Json& train = config_["train"];
    train["precision"] = "fp32";
    if (init_.get("precision").is_map() && precision.flag("enabled")) {
      const bool is_half =
          precision.word("fp16_type", {"bfloat16", "cbfloat16", "float16"}) == "float16";
      train["precision"] = is_half ? "fp16" : translation_.bfloat16(precision.name_of("fp16_type"));
    }
    if (train["precision"] != "fp16") {
      precision.list_idle("loss_scaling_factor", "only fp16 needs a loss scale");
    } else if (lowercase(precision.text("loss_scaling_factor")) != "dynamic") {
      train["loss_scale"] = precision.number("loss_scaling_factor");
    }
  }

  void add_checkpointing() {
    const Section checkpoint = init_.section("checkpoint", "checkpoint");
    if (checkpoint.has("steps") && checkpoint.integer("steps") > 0)
      config_["checkpoint"] = {
          {"every", checkpoint.integer("steps")}, {"every_minutes", 0}, {"keep", 0}};
    if (!checkpoint.flag("autoload_last_checkpoint") && verb_ == "fit" &&
        !saved_steps(folder_).empty()) {
      checkpoint.refuse(
          "autoload_last_checkpoint",
          fmt::format("is false, but {} holds a run, which hone never overwrites; choose "
                      "another model_dir",
                      folder_));
    }
  }

  // Whether the class is one that has no effect here.
  bool passes_over(const NamedClass& named) const {
    for (const auto& [name, known] : find_key_table("cerebras", "callbacks")->keys) {
      if (lowercase(name) != lowercase(named.name)) continue;
      translation_.list_idle(named.path, known.reason);
      for (const Node& option : named.options.children)
        translation_.list_idle(named.path + "." + option.key, known.reason);
      return true;
    }
    return named.options.is_null();  // So the source turns one off.
  }

  void add_lora(const Section& callback) {
    const std::vector<Node> all = callback.items("lora_params");
    if (all.size() != 1)
      callback.refuse("lora_params", "hone has one rank for all adapters; give one map");
    const Section lora(translation_, all[0], callback.name_of("lora_params."), "lora_params");
    Json& native = config_["model"]["lora"];
    native = {{"rank", lora.integer("r", 1)},
              {"alpha", lora.number("alpha")},
              {"dropout", lora.number("dropout")}};
    if (!lora.has("target_modules")) {
      translation_.note(
          "{}: hone adapts the layers' linear modules, and not the embeddings or the head",
          lora.name_of("target_modules"));
      return;
    }
    Names globs;
    std::ranges::transform(lora.texts("target_modules"), std::back_inserter(globs), glob_of_class);
    const Json& architecture = config_["model"]["architecture"];
    const Names targets = select_modules(linear_modules(architecture, ""),
                                         architecture["num_hidden_layers"], glob_test(globs));
    if (targets.empty())
      lora.refuse(
          "target_modules",
          "matches no linear layer; use TransformerDecoderLayer, or set model.lora.targets");
    config_["model"]["lora"]["targets"] = targets;
  }

  void add_callbacks() {
    const Section logging = init_.section("logging", "logging");
    const int64_t every =
        logging.has("log_steps") ? std::max<int64_t>(logging.integer("log_steps"), 1) : 1;
    if (logging.has("log_steps")) config_["train"]["log_every"] = every;
    const auto add = [&](const Json& callback) {
      Json& all = config_["callbacks"];
      if (std::ranges::count(all, callback) == 0) all.push_back(callback);
    };
    for (const NamedClass& named :
         NamedClass::all_in(init_.get("callbacks"), init_.name_of("callbacks"))) {
      if (passes_over(named)) continue;
      const Section options = named.open(translation_, "callback");
      const std::string name = lowercase(named.name);
      if (name == "computenorm") add({{"name", "norms"}, {"every", every}});
      if (name == "countparams") add("show_model");
      if (name == "rateprofiler" || name == "floputilization") add("rates");
      if (name == "logoptimizerparamgroup")
        add({{"name", "optimizer_values"}, {"every", every}, {"state", false}});
      if (name == "keepncheckpoints")
        config_["checkpoint"]["keep"] = options.has("n") ? options.integer("n") : 0;
      if (name == "loadcheckpointstates")
        states_ = fmt::to_string(fmt::join(options.texts("load_checkpoint_states"), ","));
      if (name == "lora") add_lora(options);
    }
    if (flags_.has("load_checkpoint_states")) states_ = flags_.text("load_checkpoint_states");
  }

  void add_loggers() {
    for (const char* key : {"loggers", "logger"}) {
      for (const NamedClass& named : NamedClass::all_in(init_.get(key), init_.name_of(key))) {
        if (passes_over(named)) continue;
        const Section options = named.open(translation_, "logger");
        if (lowercase(named.name) != "tensorboardlogger" || !options.has("summary_dir")) continue;
        config_["loggers"] = {"progress",
                              {{"name", "tensorboard"},
                               {"copy", fs::absolute(options.text("summary_dir")).string()}}};
      }
    }
  }

  void add_length(int64_t done) {
    std::optional<int64_t> steps;
    const auto at_most = [&](int64_t limit) { steps = std::min(steps.value_or(limit), limit); };
    if (loop_.has("num_steps")) at_most(done + loop_.integer("num_steps", 1));
    if (flags_.has("max_steps")) {
      at_most(flags_.integer("max_steps", 1));
    } else if (loop_.has("max_steps")) {
      at_most(loop_.integer("max_steps", 1));
    }
    if (loop_.has("num_epochs") && loop_.has("steps_per_epoch")) {
      at_most(std::llround(
          std::min(loop_.number("num_epochs", 1) * loop_.number("steps_per_epoch", 1), 0x1p40)));
    } else if (loop_.has("num_epochs")) {
      config_["train"][steps ? "max_epochs" : "epochs"] = loop_.integer("num_epochs", 1);
    } else if (!steps && translation_.overridden("train.steps") == nullptr) {
      loop_.refuse("", "gives the run no length; set max_steps, num_steps or num_epochs");
    }
    if (steps) config_["train"]["steps"] = *steps;
    span_ = steps.value_or(done) - done;
  }

  Section open_loader(const Node& map, const char* key) const {
    return {translation_, map, action_.name_of(key) + ".", "a data loader"};
  }

  void add_training_data() {
    if (!action_.has("train_dataloader")) action_.refuse("train_dataloader", "missing; add one");
    const Section loader = open_loader(action_.get("train_dataloader"), "train_dataloader");
    // On CSX the compiler divides the batch, and elsewhere these steps multiply it.
    const int64_t parts =
        device_ == "csx" ? 1 : std::min<int64_t>(loop_.integer("grad_accum_steps", 1), 1 << 20);
    if (device_ == "csx")
      loop_.list_idle("grad_accum_steps", "on CSX it does not multiply the batch");
    Json& data = config_["data"];
    data.update({{"batch_size", loader.integer("batch_size", 1) * parts},
                 {"shuffle", loader.flag("shuffle")},
                 {"seed", loader.has("shuffle_seed") ? loader.integer("shuffle_seed") : 0},
                 {"drop_last", loader.flag("drop_last")}});
    if (translation_.overridden("data.train") == nullptr) data["train"] = sources_of(loader);
    if (loader.has("max_sequence_length"))
      data["max_length"] = loader.integer("max_sequence_length", 2);
    if (loader.has("num_samples")) data["max_rows"] = loader.integer("num_samples", 1);
  }

  // A whole number is in steps, and a fraction is of the run. False turns evaluation off.
  bool add_frequency() {
    if (!loop_.has("eval_frequency") || loop_.number("eval_frequency") == 0) return false;
    const double frequency = loop_.number("eval_frequency");
    if (loop_.text("eval_frequency").find('.') == std::string::npos) {
      config_["train"]["eval_every"] = loop_.integer("eval_frequency");
    } else if (frequency > 1) {
      loop_.refuse("eval_frequency", "a fraction must be at most 1.0; for steps, write no point");
    } else if (frequency < 1) {
      if (span_ <= 0)
        loop_.refuse("eval_frequency", "a fraction needs max_steps or num_steps; give steps");
      config_["train"]["eval_every"] = static_cast<int64_t>(std::ceil(frequency * span_));
    }
    return true;
  }

  void add_validation() {
    const char* key = verb_ == "validate_all" ? "val_dataloaders" : "val_dataloader";
    const std::vector<Node> loaders = action_.items(key);
    if (loaders.empty() || (verb_ == "fit" && !add_frequency())) return;
    Json& data = config_["data"];
    int64_t rows = 0;
    for (size_t i = 0; i < loaders.size(); ++i) {
      const Section loader = open_loader(loaders[i], key);
      rows = std::max(rows, std::min<int64_t>(loader.integer("batch_size", 1), 1 << 20));
      if (verb_ != "fit" && loader.has("max_sequence_length"))
        data["max_length"] = loader.integer("max_sequence_length", 2);
      if (translation_.overridden("data.eval") != nullptr) continue;
      if (loader.has("mixture"))
        loader.refuse("mixture", "hone evaluates whole sets; list a loader for each");
      (loaders.size() == 1 ? data["eval"] : data["eval"][fmt::format("val_{}", i)]) =
          sources_of(loader);
    }
    const Section& steps = flags_.has("eval_steps") ? flags_ : loop_;
    if (steps.has("eval_steps")) data["max_eval_rows"] = steps.integer("eval_steps", 1) * rows;
  }

  Names named_checkpoints(const char* key) const {
    const bool is_flag = flags_.has("checkpoint_path");
    const Section& keys = is_flag ? flags_ : action_;
    if (is_flag) key = "checkpoint_path";
    Names paths = keys.texts(key);
    for (std::string& path : paths) path = own_checkpoint(keys, key, path);
    return paths;
  }

  void select_checkpoints() {
    Names& paths = translation_.loaded().checkpoints =
        named_checkpoints(verb_ == "validate" ? "ckpt_path" : "ckpt_paths");
    const std::vector<int64_t> saved = saved_steps(folder_);
    if (paths.empty() && verb_ == "validate" && !saved.empty())
      paths = {fmt::format("step-{}", saved.back())};
  }

  void add_start() {
    const Names paths = named_checkpoints("ckpt_path");
    if (paths.empty() || translation_.overridden("model.source") != nullptr) return;
    const fs::path path = paths[0];
    if (!holds_weights(path))
      action_.refuse("ckpt_path",
                     fmt::format("{} does not exist; name a saved step", path.string()));
    std::error_code ignored;
    if (fs::equivalent(path.parent_path().parent_path(), folder_, ignored)) {
      const std::vector<int64_t> saved = saved_steps(folder_);
      if (!saved.empty() && path.filename() == fmt::format("step-{}", saved.back())) return;
      translation_.note(
          "ckpt_path: {} has later checkpoints, and the run goes on from its newest; to branch "
          "off, choose another model_dir",
          folder_);
      return;
    }
    config_["model"].erase("architecture");
    config_["model"]["source"] = path.string();
    if (states_ != "model")
      translation_.note(
          "ckpt_path: of another run hone takes only the weights; the optimizer and the steps "
          "start afresh");
  }

  Translation& translation_;
  const Section& flags_;
  std::string verb_;
  Section trainer_;
  Section init_;
  Section loop_;
  Section action_;
  std::string folder_;
  std::string device_;
  std::string states_ = "all";
  int64_t span_ = 0;  // Steps to take.
  Json config_;
};

std::vector<Node> read_trainers(Translation& translation, const Names& words) {
  if (words.empty())
    throw InputError("hone cerebras: name a file, as in `hone cerebras fit params.yaml`");
  Node file = read_map(expand_home(words[0]));
  if (file.find("trainer") == nullptr) {
    translation.note("{} has the legacy layout; notes name its keys as they stand under `trainer`",
                     words[0]);
    file = from_legacy(translation, file);
  }
  std::vector<Node> trainers;
  for (const Node& entry : Section(translation, file, "", "the file").items("trainer")) {
    Node whole = entry.find("trainer") != nullptr ? entry : nest_under("trainer", entry);
    for (size_t i = 1; i < words.size(); ++i) whole.merge(parse_argument(words[i]));
    trainers.push_back(Section(translation, whole, "", "the file").get("trainer"));
  }
  if (trainers.empty()) file.refuse("trainer", "is empty; add `init` and `fit`");
  return trainers;
}

}  // namespace
}  // namespace cerebras

void translate_cerebras(Translation& translation) {
  Names words = translation.words();
  const Section flags(translation,
                      take_flags(words, {"compile_only", "validate_only", "disable_version_check",
                                         "disable_strict_checkpoint_loading"}),
                      "--", "flags");
  std::string verb = "fit";
  if (!words.empty() &&
      (words[0] == "fit" || words[0] == "validate" || words[0] == "validate_all")) {
    verb = words[0];
    words.erase(words.begin());
  }
  std::vector<Node> trainers = cerebras::read_trainers(translation, words);
  if (verb != "fit") trainers = {trainers.back()};

  // Trainers that share a folder are stages of one run, each going on where the last one ended.
  std::vector<Json> runs;
  std::map<std::string, int64_t> ends;
  for (const Node& node : trainers) {
    cerebras::Trainer trainer(translation, node, flags, verb);
    const std::string& folder = trainer.folder();
    const std::vector<int64_t> saved = saved_steps(folder);
    const bool goes_on = ends.contains(folder);
    Json run =
        trainer.convert(trainers.size() == 1 && !saved.empty() ? saved.back() : ends[folder]);
    if (goes_on) {
      run["checkpoint"]["may_change"] = {"data", "schedule", "train", "seed"};
      std::erase_if(runs, [&](const Json& earlier) {
        return earlier["output_dir"] == folder && !saved.empty() &&
               earlier["train"].value("steps", saved.back() + 1) <= saved.back();
      });
    }
    ends[folder] = run["train"].value("steps", int64_t{0});
    runs.push_back(std::move(run));
  }
  for (Json& run : runs) translation.add_run(std::move(run), words[0]);
}

}  // namespace hone::dialects
