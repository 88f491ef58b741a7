#include "hone/tasks/grpo/experience.h"

#include <cmath>

#include "hone/ops/host_tensors.h"
#include "hone/tasks/grpo/objective.h"

namespace hone::tasks {

Experience::Experience(const config::Grpo& keys, const Rollout& rollout,
                       const std::vector<std::string>& reward_names) {
  RolloutTally tally(reward_names);
  tally.count(rollout);
  size_t longest = 0;
  for (int64_t prompt = 0; prompt < std::ssize(rollout.prompts); ++prompt) {
    const GroupStanding standing = compare_rewards(keys, rollout.rewards_of(prompt));
    tally.count("reward_std", standing.deviation);
    tally.count("flat_groups", standing.deviation == 0 ? 1 : 0);
    for (const double advantage : standing.advantages) {
      const generate::Completion& answer = rollout.answers[entries.size()];
      entries.push_back({answer.tokens, advantage, keys.mask_truncated && answer.is_cut_off()});
      tally.count("entropy", answer.entropy, std::ssize(answer.tokens));
      longest = std::max(longest, answer.tokens.size());
    }
  }
  metrics = tally.metrics();
  metrics.set("length_max", longest);
}

int64_t Experience::unmasked_tokens() const {
  int64_t tokens = 0;
  for (const Entry& entry : entries) tokens += entry.is_masked ? 0 : std::ssize(entry.tokens);
  return tokens;
}

std::vector<data::Group> Experience::groups(const config::Grpo& keys,
                                            std::span<const data::Example> prompts) const {
  std::vector<data::Group> all(prompts.size());
  for (size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    const data::Example& prompt = prompts[i / keys.num_generations];
    data::Example& example =
        all[i / keys.num_generations].emplace_back(prompt.tokens, prompt.labels);
    if (entry.is_masked || (entry.advantage == 0 && keys.beta == 0)) continue;
    example.tokens.insert(example.tokens.end(), entry.tokens.begin(), entry.tokens.end());
    example.labels.insert(example.labels.end(), entry.tokens.begin(), entry.tokens.end());
  }
  return all;
}

void Experience::share(const parallel::Mesh& mesh) {
  if (mesh.portion().count == 1) return;
  Json own = Json::array();
  for (size_t i = 0; i < entries.size(); ++i) {
    if (!entries[i].old.empty()) own.push_back({i, entries[i].old, entries[i].reference});
  }
  for (const Json& filled : mesh.by_portion(own)) {
    for (const Json& one : filled) {
      one[1].get_to(entries.at(one[0]).old);
      one[2].get_to(entries.at(one[0]).reference);
    }
  }
}

void Experience::save(train::CallbackState& state) const {
  for (const auto& [name, value] : metrics.entries())
    state.values["metrics"][name] = std::isnan(value) ? Json() : Json(value);
  for (size_t i = 0; i < entries.size(); ++i) {
    const auto& [tokens, advantage, is_masked, old, reference] = entries[i];
    state.values["samples"].push_back(
        {{"tokens", tokens}, {"advantage", advantage}, {"masked", is_masked}});
    if (!old.empty()) state.tensors[fmt::format("old/{}", i)] = ops::double_tensor(old);
    if (!reference.empty())
      state.tensors[fmt::format("reference/{}", i)] = ops::double_tensor(reference);
  }
}

Experience Experience::load(const train::CallbackState& state) {
  Experience experience;
  if (!state.values.contains("samples")) return experience;
  for (const auto& [name, value] : state.values.at("metrics").items()) {
    experience.metrics.set(name, value.is_null() ? NAN : value.get<double>());
  }
  for (const Json& sample : state.values.at("samples")) {
    const auto values = [&](const char* kind) -> std::vector<double> {
      const auto found = state.tensors.find(fmt::format("{}/{}", kind, experience.entries.size()));
      if (found == state.tensors.end()) return {};
      return ops::host().read({found->second})[0];
    };
    experience.entries.push_back({sample.at("tokens"), sample.at("advantage"), sample.at("masked"),
                                  values("old"), values("reference")});
  }
  return experience;
}

}  // namespace hone::tasks
