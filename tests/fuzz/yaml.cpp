// A config file and, after each NUL byte, a key=value override.
#include "hone/config/yaml.h"

#include "fuzz/target.h"
#include "hone/base/error.h"
#include "hone/config/keys.h"
#include "hone/config/load.h"

namespace hone::fuzz {
namespace {

void read_config(std::string_view input) {
  // These two would read files outside the fuzzer's folder.
  if (input.find("override_config_file") != std::string_view::npos) return;
  const std::vector<std::string> parts = config::split(input, {"\0", 1});
  const fs::path file = write_input("config.yaml", parts[0]);
  if (config::read_yaml_file(file).find("extends") != nullptr) return;

  const std::string resolved = config::to_yaml(config::load(file, std::span(parts).subspan(1)));
  try {
    const config::Config again = config::load_resolved(write_input("resolved.yaml", resolved));
    require(config::to_yaml(again) == resolved, "the resolved config resolves to another");
  } catch (const InputError& error) {
    throw Error("the resolved config is refused: {}", error.what());
  }
}

std::vector<std::string> config_seeds() {
  using namespace std::string_literals;
  const std::string base = "model: {source: m}\ndata: {train: t}\n";
  return {
      read_file(HONE_SOURCE "/examples/pretrain/gpt.yaml"),
      read_file(HONE_SOURCE "/examples/grpo/reading.yaml"),
      base + "\0model.lora={rank: 4, targets: [q_proj]}\0train.steps=1e3\0seed=+1_0"s,
      base + "optimizer: {betas: [0.9, 0.99]}\0optimizer.betas.1=0.5\0output_dir=\"a\\u00e9\""s,
      base + "callbacks:\n  - &a {name: norms}\n  - <<: *a\n\0mesh.fsdp=2"s,
      base + "schedule:\n  name: linear # why\n  warmup_steps: !!int 3\noutput_dir: >-\n  a\n  b\n",
      base +
          "task: dpo\nsparsity: [{sparsity: 0.5}]\ntokenizer:\n  chat_template: |\n    {{ x }}\n",
      R"({"model": {"architecture": {"a": [1, null, "\ud83d\ude00"]}}, "data": {"train": ["t"]}})",
      "\xFF\xFEs\0"s,
  };
}

std::string config_words() {
  std::string words = "--- ... <<: &a *a !!str !!null ~ null auto .inf 1e400 0x10 ${HOME} \\x \\U ";
  config::Config config;
  for (const auto& key : config::all_keys(*config::slot_of(config).type)) {
    if (key.path.size() < 60) words += key.path + "= ";
  }
  return words;
}

const bool kYaml = declare({read_config, config_seeds, config_words});

}  // namespace
}  // namespace hone::fuzz
