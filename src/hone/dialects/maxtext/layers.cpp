#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/text_file.h"
#include "hone/config/yaml.h"
#include "hone/dialects/maxtext/parts.h"

namespace hone::dialects::maxtext {
namespace {

constexpr const char* kBaseFile = "base.yml";
constexpr int kMostParents = 16;

void spell_nulls(Node& node) {
  if (lowercase(node.text) == "none" && node.key != "remat_policy")
    node = {.key = node.key, .origin = node.origin};
  std::ranges::for_each(node.children, spell_nulls);
}

bool is_present(const fs::path& file) {
  std::error_code ignored;
  return fs::exists(file, ignored);
}

// Beside its child, or in a folder above it, as the packaged ones are.
fs::path find_parent(const Node& name, const fs::path& child) {
  fs::path parent = expand_home(name.text);
  for (const char* up : {".", "..", "../..", "../../.."}) {
    fs::path file = (child.parent_path() / up / parent).lexically_normal();
    if (name.is_scalar() && is_present(file)) return file;
  }
  if (parent.filename() == kBaseFile || packaged_file(parent) != nullptr) return parent;
  name.refuse("base_config",
              fmt::format("{} is not beside the file or above it; of MaxText's own "
                          "files only base.yml and the main ones of post_train are built in",
                          parent.string()));
}

// A newer MaxText has keys that the table lacks, and its base file says which.
void mark_as_base(Translation& translation, Node& file, Names& newer_keys) {
  const KeyTable& table = *find_key_table("maxtext", kTable);
  for (Node& key : file.children) {
    key.strength = -1;
    if (table.find(key.key) == nullptr) newer_keys.push_back(key.key);
  }
  if (newer_keys.empty()) return;
  translation.note("{} has keys that hone does not know and cannot honour: {}", kBaseFile,
                   fmt::join(newer_keys, ", "));
}

Node read_chain(Translation& translation, const fs::path& file, Names& newer_keys, int depth = 0) {
  Node merged{.form = Node::Form::kMap, .origin = file.string()};
  if (file.filename() == kBaseFile && !is_present(file)) return merged;
  const char* packaged = is_present(file) ? nullptr : packaged_file(file);
  Node own = packaged != nullptr ? parse_yaml_value(packaged, file.filename().string(), "")
                                 : read_map(file);
  spell_nulls(own);
  if (const Node* parent = own.find("base_config"); parent != nullptr && !is_empty_value(*parent)) {
    if (depth == kMostParents)
      parent->refuse("base_config", "the chain of files does not end; break the cycle");
    merged = read_chain(translation, find_parent(*parent, file), newer_keys, depth + 1);
    merged.origin = file.string();
  } else if (file.filename() == kBaseFile) {
    mark_as_base(translation, own, newer_keys);
  }
  merged.merge(std::move(own));
  return merged;
}

Node read_model(const Node& name, const fs::path& file) {
  if (is_empty_value(name) || name.text == "default") return {Node::Form::kMap};
  for (const char* folder : {"models", "../models"}) {
    const fs::path model = (file.parent_path() / folder / (name.text + ".yml")).lexically_normal();
    if (!is_present(model)) continue;
    Node keys = read_map(model);
    spell_nulls(keys);
    return keys;
  }
  return named_model(name);
}

void refuse_contradictions(const Node& model, const Node& stronger) {
  for (const Node& key : stronger.children) {
    const Node* own = model.find(key.key);
    if (own == nullptr || (key.origin == "command line" && is_same_value(*own, key))) continue;
    key.refuse(key.key,
               "the model named by model_name sets this too; add override_model_config=true");
  }
}

struct Program {
  std::string_view name, file;
  Job job;
};

constexpr auto kPrograms =
    std::to_array<Program>({{"train", "base.yml", Job::kTrain},
                            {"train_sft", "post_train/sft.yml", Job::kTrain},
                            {"train_sft_native", "post_train/sft.yml", Job::kTrain},
                            {"train_dpo", "post_train/dpo.yml", Job::kDpo},
                            {"train_distill", "post_train/distillation.yml", Job::kDistill},
                            {"train_rl", "post_train/rl.yml", Job::kRl}});

// The first word may name it, alone or as Python's module.
const Program* take_program(Names& words) {
  if (words.empty() || is_present(words[0]) || words[0].find('=') != std::string::npos)
    return nullptr;
  const auto* program = std::ranges::find(kPrograms, split(words[0], ".").back(), &Program::name);
  if (program == kPrograms.end()) return nullptr;
  words.erase(words.begin());
  return program;
}

}  // namespace

Layers::Layers(Translation& translation) {
  Names words = translation.words();
  const Program* program = take_program(words);
  const bool names_file = !words.empty() && words[0].find('=') == std::string::npos;
  if (names_file || program != nullptr) file_ = names_file ? expand_home(words[0]) : program->file;
  for (size_t i = names_file ? 1 : 0; i < words.size(); ++i)
    arguments_.merge(parse_argument(words[i]));
  for (Node& variable : read_variables("M_").children) {
    if (arguments_.find(variable.key) != nullptr)
      variable.refuse(variable.key, "an argument sets this too; unset the variable");
    arguments_.children.push_back(std::move(variable));
  }
  spell_nulls(arguments_);
  from_files_ = file_.empty() ? Node{.form = Node::Form::kMap, .origin = kBaseFile}
                              : read_chain(translation, file_, newer_keys_);

  const auto has = [&](const char* key) { return !is_empty_value(find(arguments_, key)); };
  const auto is_on = [&](const char* key) {
    return find(arguments_, key).to_bool().value_or(false);
  };
  if (is_on("use_dpo")) job_ = Job::kDpo;
  if (has("teacher_overrides") || has("student_overrides")) job_ = Job::kDistill;
  if (has("rl")) job_ = Job::kRl;
  if (program != nullptr && job_ == Job::kTrain) job_ = program->job;
  if (program != nullptr && job_ != program->job) {
    from_files_.refuse(
        "", fmt::format("this is no config for {}; name the program that it is for, or none",
                        program->name));
  }
  if (job_ == Job::kTrain && !is_on("use_sft") && file_.parent_path().filename() == "post_train") {
    from_files_.refuse(
        "", "describes no job on its own; use sft.yml, dpo.yml, distillation.yml or rl.yml");
  }
}

const Node& Layers::find(const Node& arguments, const char* key) const {
  static const Node none;
  const Node* found = arguments.find(key) != nullptr ? arguments.find(key) : from_files_.find(key);
  return found != nullptr ? *found : none;
}

Node Layers::with(Node arguments) const {
  Node merged = from_files_;
  const Node& name = find(arguments, "model_name");
  // A model's file that is run alone is still that model, and some blocks go by the name.
  if (file_.parent_path().filename() == "models" && name.is_null() &&
      find(arguments, "base_config").is_null()) {
    merged.add("model_name", string_node(file_.stem().string()));
  } else {
    Node model = read_model(name, file_);
    if (!find(arguments, "override_model_config").to_bool().value_or(false))
      refuse_contradictions(model, arguments);
    merged.merge(std::move(model));
  }
  merged.merge(std::move(arguments));
  std::erase_if(merged.children,
                [&](const Node& key) { return std::ranges::count(newer_keys_, key.key) > 0; });
  return merged;
}

Node Layers::overrides(const char* key) const {
  Node all{Node::Form::kMap};
  for (const Node* layer : {&from_files_, &arguments_}) {
    const Node* own = layer->find(key);
    if (own == nullptr || is_empty_value(*own)) continue;
    if (!own->is_map()) own->refuse(key, "use a map of keys, such as {model_name: qwen3-0.6b}");
    all.merge(*own);
  }
  return all;
}

Node Layers::merged() const {
  Node arguments = arguments_;
  arguments.merge(overrides("student_overrides"));
  return with(std::move(arguments));
}

Node Layers::teacher() const { return with(overrides("teacher_overrides")); }

Section take_section(Translation& translation, Node& merged, const char* table) {
  const KeyTable& known = *find_key_table("maxtext", table);
  const auto own = std::ranges::stable_partition(
      merged.children, [&](const Node& key) { return known.find(key.key) == nullptr; });
  Node taken{
      .form = Node::Form::kMap, .children = {own.begin(), own.end()}, .origin = merged.origin};
  merged.children.erase(own.begin(), own.end());
  return {translation, std::move(taken), "", table};
}

}  // namespace hone::dialects::maxtext
