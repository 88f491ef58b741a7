#include "hone/tasks/rl/experience.h"

#include <cmath>

#include "hone/ops/host_tensors.h"
#include "hone/tasks/rl/objective.h"

namespace hone::tasks {
namespace {

// Each list of an entry, by its name in a checkpoint.
void for_each_list(auto& entry, const auto& visit) {
  visit("prompt", entry.prompt);
  visit("tokens", entry.tokens);
  visit("labels", entry.labels);
  visit("old", entry.old);
  visit("reference", entry.reference);
  visit("values", entry.values);
  visit("advantages", entry.advantages);
  visit("returns", entry.returns);
}

}  // namespace

Experience::Experience(const Rollout& rollout, Means means) {
  size_t longest = 0;
  for (const Episode& episode : rollout.episodes) {
    entries.push_back({episode.prompt, episode.tokens, episode.labels});
    means.count("entropy", episode.entropy, std::ssize(episode.log_probabilities));
    longest = std::max(longest, episode.log_probabilities.size());
  }
  metrics = means.metrics();
  metrics.set("length_max", longest);
}

int64_t Experience::unmasked_tokens() const {
  int64_t tokens = 0;
  for (const Entry& entry : entries) tokens += entry.is_masked ? 0 : entry.sampled();
  return tokens;
}

int64_t Experience::all_tokens(int64_t group_size) const {
  int64_t tokens = 0;
  for (size_t i = 0; i < entries.size(); ++i) {
    const bool shares = i % group_size > 0 && entries[i].prompt == entries[i - 1].prompt;
    tokens += std::ssize(entries[i].tokens) + (shares ? 0 : std::ssize(entries[i].prompt));
  }
  return tokens;
}

std::vector<data::Group> Experience::groups(int64_t group_size, bool needs_advantage) const {
  std::vector<data::Group> all(entries.size() / group_size);
  for (size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    data::Example& example = all[i / group_size].emplace_back(
        entry.prompt, std::vector(entry.prompt.size(), data::kUnscored));
    if (entry.is_masked || (needs_advantage && entry.advantage == 0)) continue;
    example.tokens.insert(example.tokens.end(), entry.tokens.begin(), entry.tokens.end());
    example.labels.insert(example.labels.end(), entry.labels.begin(), entry.labels.end());
  }
  return all;
}

Tensor Experience::upload(const ops::Batch& batch, Figure figure) const {
  return batch.upload_by_prediction(
      [&](int32_t sample, int64_t token) { return (entries[sample].*figure)[token]; });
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
    state.values["samples"].push_back(
        {{"advantage", entries[i].advantage}, {"masked", entries[i].is_masked}});
    for_each_list(entries[i], [&](const char* name, const auto& list) {
      if (list.empty()) return;
      state.tensors[fmt::format("{}/{}", name, i)] =
          ops::double_tensor(std::vector<double>(list.begin(), list.end()));
    });
  }
}

Experience Experience::load(const train::CallbackState& state) {
  Experience experience;
  if (!state.values.contains("samples")) return experience;
  for (const auto& [name, value] : state.values.at("metrics").items()) {
    experience.metrics.set(name, value.is_null() ? NAN : value.get<double>());
  }
  for (const Json& sample : state.values.at("samples")) {
    Entry entry{.advantage = sample.at("advantage"), .is_masked = sample.at("masked")};
    // Format 2 has the tokens here, all of them sampled, and no prompts.
    entry.tokens = entry.labels = sample.value("tokens", entry.tokens);
    for_each_list(entry, [&](const char* name, auto& list) {
      const auto found = state.tensors.find(fmt::format("{}/{}", name, experience.entries.size()));
      if (found == state.tensors.end()) return;
      const std::vector<double> values = ops::host().read({found->second})[0];
      list.assign(values.begin(), values.end());
    });
    experience.entries.push_back(std::move(entry));
  }
  return experience;
}

std::vector<double> kl_of_tokens(const config::Reinforcement& keys, std::span<const double> policy,
                                 std::span<const double> reference) {
  const Tensor kl = kl_estimate(keys, ops::double_tensor(policy), ops::double_tensor(reference));
  return {kl.const_data_ptr<double>(), kl.const_data_ptr<double>() + kl.numel()};
}

}  // namespace hone::tasks
