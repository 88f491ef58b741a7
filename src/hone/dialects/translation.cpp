#include "hone/dialects/translation.h"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/convert.h"
#include "hone/config/text_file.h"
#include "hone/config/yaml.h"

namespace hone::dialects {
namespace {

void erase_keys(Json& map, std::initializer_list<const char*> keys) {
  if (!map.is_object()) return;
  for (const char* key : keys) map.erase(key);
}

bool is_set(const Node* node) { return node != nullptr && !node->is_null(); }

bool all_exist(const Json& sources) {
  if (sources.is_structured()) return std::ranges::all_of(sources, all_exist);
  const fs::path path = sources.get<std::string>();
  std::error_code ignored;
  return fs::exists(path.filename().string().starts_with('*') ? path.parent_path() : path, ignored);
}

// A section or key that a dialect had nothing for.
void prune(Json& config) {
  for (auto entry = config.begin(); entry != config.end();) {
    // In these two, a null or an empty map means something.
    if (entry->is_object() && entry.key() != "lora" && entry.key() != "architecture") prune(*entry);
    const bool is_blank = entry->is_null() || (entry->is_object() && entry->empty());
    entry = is_blank ? config.erase(entry) : std::next(entry);
  }
}

// What a source leaves out is off, while hone's defaults follow the model and the task.
void pin_defaults(Json& config) {
  const auto pin = [&](const char* section, const char* key, const Json& value) {
    if (!config[section].contains(key)) config[section][key] = value;
  };
  pin("model", "dropout", 0);
  pin("data", "chat", false);
  if (!config["model"].value("lora", Json()).is_null())
    pin("tokenizer", "train_template_tokens", false);
  const std::string rule =
      config["optimizer"].is_object() ? config["optimizer"].value("name", "") : "";
  pin("optimizer", "learning_rate", Optimizer::named(rule).learning_rate);
}

}  // namespace

Translation::Translation(Names words, Node overrides, FindHardware find_hardware, Loaded& loaded)
    : words_(std::move(words)),
      overrides_(std::move(overrides)),
      find_hardware_(std::move(find_hardware)),
      loaded_(loaded) {}

const Node* Translation::overridden(std::string_view key) const {
  const Node* node = &overrides_;
  for (const std::string& part : split(key, ".")) {
    if (node != nullptr) node = node->find(part);
  }
  return node;
}

std::string Translation::output_dir_or(const std::string& own) const {
  const Node* given = overridden("output_dir");
  return expand_home(is_set(given) ? given->text : own);
}

void Translation::add_once(Names& list, std::string text) {
  if (std::ranges::count(list, text) == 0) list.push_back(std::move(text));
}

void Translation::list_idle(const std::string& key, const std::string& reason, bool quiet) {
  const auto known = std::ranges::find(loaded_.idle_keys, key, &IdleKey::key);
  if (known == loaded_.idle_keys.end()) {
    loaded_.idle_keys.push_back({key, reason, quiet});
  } else {
    known->is_from_base &= quiet;
  }
}

const Hardware& Translation::hardware() {
  const Node* device = overridden("device");
  if (!hardware_) {
    hardware_ = find_hardware_ ? find_hardware_(is_set(device) ? lowercase(device->text) : "auto")
                               : Hardware{};
  }
  return *hardware_;
}

Json Translation::mesh_for(const MeshSizes& wanted, int64_t experts) {
  if (overridden("mesh") != nullptr) return {};
  const auto& [devices, name, slices, is_compiled] = hardware();
  // XLA's plug-in for CPUs makes as many devices as the mesh has.
  const Node* device = overridden("device");
  if (wanted.size() == devices || (is_set(device) && lowercase(device->text) == "xla")) {
    const int64_t ep = experts > 0 && experts % wanted.ep == 0 ? wanted.ep : 1;
    const int64_t joined = wanted.others * wanted.ep / ep;
    if (joined > 1) note("hone's mesh has dp, fsdp, tp and, for experts, ep; other axes join fsdp");
    if (wanted.size() == 1) return {};
    Json mesh = {{"dp", wanted.dp}, {"fsdp", wanted.fsdp * joined}, {"tp", wanted.tp}};
    if (ep > 1) mesh["ep"] = ep;
    return mesh;
  }
  note(
      "the config's mesh of {} device{} is replaced by {}, which changes no result; mesh.dp, "
      "mesh.fsdp, mesh.ep and mesh.tp choose another",
      wanted.size(), wanted.size() == 1 ? "" : "s", name);
  if (slices > 1) return {{"dp", slices}, {"fsdp", devices / slices}};
  return devices == 1 ? Json() : Json{{"fsdp", devices}};
}

std::string Translation::bfloat16(const std::string& key) {
  if (overridden("train.precision") == nullptr) {
    note(
        "{}: products are in bf16 where the device has it, and else in fp32; train.precision=bf16 "
        "forces it",
        key);
  }
  return "auto";
}

void Translation::yield_model(Json& config) {
  Json& model = config["model"];
  const Node* type = overridden("model.architecture.model_type");
  if (is_set(overridden("model.source"))) {
    erase_keys(model, {"architecture", "shape", "weights"});
  } else if (is_set(overridden("model.architecture"))) {
    if (model.contains("source")) {
      if (!config["tokenizer"].contains("source")) config["tokenizer"]["source"] = model["source"];
      note("model.architecture is set, so the run starts from random weights and not from {}",
           model["source"].get<std::string>());
      model["architecture"] = model.value("shape", Json::object());
    }
    if (model.contains("weights") && !model.contains("source")) {
      note("model.architecture is set, so the run starts from random weights and not from {}",
           model["weights"].get<std::string>());
    }
    erase_keys(model, {"source", "shape", "weights"});
    if (is_set(type) && type->text != model["architecture"].value("model_type", ""))
      model.erase("architecture");
  }
  const Node* lora = overridden("model.lora");
  if (lora != nullptr && lora->is_null()) model.erase("quantize");
  if (overridden("model.lora.targets") != nullptr && model.contains("lora")) {
    erase_keys(model["lora"], {"shared_a", "targets"});
    erase_keys(model["quantize"], {"modules"});
  }
}

void Translation::yield_data(Json& config) {
  Json& data = config["data"];
  if (overridden("data.eval") != nullptr) data.erase("eval");
  if (overridden("data.columns") != nullptr) data.erase("columns");
  const Node* train = overridden("data.train");
  if (!is_set(train)) return;
  data.erase("train");
  if (train->text == Data::kSynthetic) {
    erase_keys(data, {"derive", "columns", "chat", "system", "max_rows"});
    if (data.contains("eval")) data["eval"] = Data::kSynthetic;
    config.erase("tokenizer");
    // Rewards read text, and a random model has no tokenizer of its own.
    const std::string task = config["task"];
    if ((task == "grpo" || task == "ppo") && is_set(overridden("model.architecture"))) {
      config["tokenizer"]["source"] = "bytes";
      config[task].erase("stop_ids");
    }
  } else if (data.contains("eval") && !all_exist(data["eval"])) {
    note("data.train is replaced, so the config's evaluation data is left out; set data.eval");
    data.erase("eval");
  }
}

void Translation::yield_training(Json& config) const {
  if (overridden("schedule.name") != nullptr) config.erase("schedule");
  if (overridden("train.steps") != nullptr || overridden("train.epochs") != nullptr)
    erase_keys(config["train"], {"max_epochs"});
  const Node* rule = overridden("optimizer.name");
  Json& optimizer = config["optimizer"];
  if (!is_set(rule) || optimizer.value("name", "") == lowercase(rule->text)) return;
  Json general;
  for (const char* key : {"learning_rate", "weight_decay", "decay_norms_and_biases",
                          "max_grad_norm", "max_grad_value", "groups"}) {
    if (optimizer.contains(key)) general[key] = optimizer[key];
  }
  optimizer = general;
}

void Translation::add_run(Json config, const std::string& origin) {
  prune(config);
  yield_model(config);
  yield_data(config);
  yield_training(config);
  pin_defaults(config);
  if (!config["data"].contains("eval") && !config["data"].contains("eval_fraction") &&
      !is_set(overridden("data.eval")) && !is_set(overridden("data.eval_fraction"))) {
    erase_keys(config["train"], {"eval_every"});
  }
  prune(config);
  Node run = node_of(config, origin + ", converted");
  // In the order of a native file.
  Config blank;
  const Fields sections(slot_of(blank));
  std::ranges::stable_sort(run.children, {}, [&](const Node& it) { return sections.find(it.key); });
  run.merge(overrides_);
  runs_.push_back(std::move(run));
}

Node parse_value(const std::string& text, const std::string& origin, const std::string& key) {
  if (!is_utf8(text))
    throw InputError("{}: {:.200}: the value is not UTF-8; type it again", origin, key);
  if (text.find_first_of("[{\"'") == 0) return parse_yaml_value(text, origin, key);
  if (lowercase(text) == "null" || text == "~") return {.origin = origin};
  return {.form = Node::Form::kScalar, .text = text, .origin = origin};
}

Node parse_argument(const std::string& word) {
  const std::string origin = "command line";
  const size_t equals = word.find('=');
  const std::string key(trim(word.substr(0, equals)));
  if (equals == std::string::npos) {
    throw InputError("{}: `{:.200}` is not an override; write key=value, with no spaces", origin,
                     word);
  }
  return nest_under(key, parse_value(std::string(trim(word.substr(equals + 1))), origin, key));
}

Node take_flags(Names& words, const Names& switches) {
  Node flags{.form = Node::Form::kMap, .origin = "command line"};
  Names rest;
  for (size_t i = 0; i < words.size(); ++i) {
    if (!words[i].starts_with("--")) {
      rest.push_back(words[i]);
      continue;
    }
    const size_t equals = words[i].find('=');
    std::string name = words[i].substr(2, equals - 2);
    std::string value;
    if (equals != std::string::npos) {
      value = words[i].substr(equals + 1);
    } else if (std::ranges::count(switches, name) > 0) {
      value = "true";
    } else if (name.starts_with("no") && std::ranges::count(switches, name.substr(2)) > 0) {
      name.erase(0, 2);
      value = "false";
    } else if (i + 1 < words.size() && !words[i + 1].starts_with("--")) {
      value = words[++i];
    }
    std::erase_if(flags.children, [&](const Node& earlier) { return earlier.key == name; });
    flags.add(name, parse_value(value, flags.origin, "--" + name));
  }
  words = std::move(rest);
  return flags;
}

Node read_variables(std::string_view prefix) {
  Node variables{Node::Form::kMap};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const size_t equals = text.find('=');
    if (!text.starts_with(prefix) || equals == std::string::npos) continue;
    const std::string name = text.substr(0, equals);
    const std::string key = lowercase(name.substr(prefix.size()));
    variables.add(key, parse_value(text.substr(equals + 1), name, key));
  }
  return variables;
}

Node read_map(const fs::path& file) {
  Node map = read_yaml_file(file);
  if (map.is_null()) return {.form = Node::Form::kMap, .origin = file.string()};
  if (!map.is_map()) map.refuse("", "not a config; it must be lines of `key: value`");
  return map;
}

Node node_of(const Json& value, const std::string& origin) {
  return parse_json_node(dump_json(value), origin);
}

std::vector<int64_t> saved_steps(const fs::path& run) {
  std::vector<int64_t> steps;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(run / "checkpoints", absent)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with("step-")) continue;
    if (const auto step = string_node(name.substr(5)).to_integer()) steps.push_back(*step);
  }
  std::ranges::sort(steps);
  return steps;
}

bool is_named_like_orbax(const std::string& path) {
  const std::string name = (fs::path(path) / "").parent_path().filename().string();
  return name == "items" || name == "model_params" || string_node(name).to_integer();
}

bool is_orbax(const std::string& path) {
  if (path.find("://") != std::string::npos) return is_named_like_orbax(path);
  std::error_code ignored;
  return std::ranges::any_of(Names{".", "items", "model_params"}, [&](const auto& item) {
    return fs::exists(fs::path(path) / item / "_METADATA", ignored);
  });
}

bool holds_weights(const fs::path& folder) {
  std::error_code ignored;
  return std::ranges::any_of(Names{"config.json", "manifest.json", "config.yaml"},
                             [&](const auto& name) { return fs::exists(folder / name, ignored); });
}

}  // namespace hone::dialects
