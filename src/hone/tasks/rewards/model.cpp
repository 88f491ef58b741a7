#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "hone/data/settings.h"
#include "hone/data/tokenizers.h"
#include "hone/formats/identity.h"
#include "hone/model/sharding.h"
#include "hone/tasks/measure.h"
#include "hone/tasks/rewards/reward.h"
#include "hone/tasks/score_head.h"
#include "hone/text/chat.h"
#include "hone/text/messages.h"
#include "hone/text/prompting.h"
#include "hone/text/unicode.h"
#include "hone/train/task.h"

namespace hone::tasks {
namespace {

// To learn before a run whether the model's template can write its conversations.
constexpr const char* kConversationWithCall = R"([
    {"role": "assistant", "content": "", "tool_calls": [
        {"id": "call00001", "type": "function", "function": {"name": "ask", "arguments": {"what": "time"}}}]},
    {"role": "tool", "tool_call_id": "call00001", "name": "ask", "content": "Noon."},
    {"role": "assistant", "content": "It is midday."}])";

text::Tokenizer tokenizer_of_model(const std::string& source) {
  std::optional<text::Tokenizer> tokenizer = data::tokenizer_of(source);
  if (!tokenizer) throw InputError("{}: has no tokenizer; save one beside the model", source);
  return *std::move(tokenizer);
}

// That of its folder or its run, in letters that every tracker takes.
std::string short_name(const std::string& source) {
  fs::path folder = (fs::path(source) / "").lexically_normal().parent_path();
  if (folder.filename() == "final") folder = folder.parent_path();
  std::string name = folder.filename();
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name.empty() ? "model" : name;
}

// The row of the head that gives the score.
int64_t row_of(const config::Reward& keys, const std::vector<std::string>& labels) {
  if (labels.empty()) {
    throw InputError("{}: is a language model, and gives no score; train one with `task: reward`",
                     keys.name);
  }
  if (labels.size() == 1 && keys.label)
    throw InputError("label: {} gives one score and has no classes; remove the key", keys.name);
  const auto found =
      std::ranges::find(labels, text::class_key(keys.label.value_or(labels[0])), text::class_key);
  if (labels.size() > 1 && (!keys.label || found == labels.end())) {
    throw InputError("label: {} {}; name the class to reward, one of {:.200}", keys.name,
                     keys.label ? "has no such class" : "is a classifier",
                     fmt::format("{}", fmt::join(labels, ", ")));
  }
  return found - labels.begin();
}

class ModelReward final : public Reward {
 public:
  ModelReward(const config::Reward& keys, const train::TaskSetup& setup)
      : Reward(short_name(keys.name), keys.name),
        setup_(setup),
        architecture_(formats::load(keys.name, formats::Content::kShapes).decoder.architecture()),
        row_(row_of(keys, architecture_.labels)),
        tokenizer_(tokenizer_of_model(keys.name)),
        reads_(keys.reads) {
    const bool knows_no_prompts = tokenizer_.prompting().form == text::Prompting::Form::kUnknown;
    if (reads_ == "auto") reads_ = is_classifier() && knows_no_prompts ? "reply" : "conversation";
    model::check_mesh(architecture_, setup.mesh.shape(), keys.name);
  }

  void run_model(const train::ModelRunner& runner, std::span<const Sample> samples) override {
    if (!decoder_) setup_.place(decoder_.emplace(formats::load(origin, setup_.content()).decoder));
    std::vector<data::Group> groups;
    for (const Sample& sample : samples) {
      if (sample.number == 1) groups.emplace_back();
      groups.back().push_back(pooled(tokens_of(sample), architecture_));
    }
    const auto figure = [&](const train::ModelRunner& own, const ops::Batch& batch) {
      const Tensor scores =
          scores_of(own.infer(*decoder_, batch).hidden, decoder_->head.projection.weight.values);
      return Tensors{(is_classifier() ? log_shares(scores).exp() : scores).select(1, row_)};
    };
    scores_.clear();
    for (const auto& figures : measure_own(runner, groups, runner.micro_batch_tokens, figure))
      scores_.emplace_back(figures[0][0]);
  }

  // A trial comes before the model is loaded.
  std::vector<Score> score(std::span<const Sample> samples, int64_t /*step*/) override {
    if (decoder_) return scores_;
    Sample trial = samples[0];
    const Json with_call = Json::parse(kConversationWithCall);
    const config::Reinforcement* keys = setup_.config.reinforcement();
    if (trial.messages != nullptr && keys != nullptr && !keys->tools.empty())
      trial.messages = &with_call;
    tokens_of(trial);
    return std::vector<Score>(samples.size());
  }

  Json files() override { return {{"", formats::identify(origin).checksum}}; }

 private:
  bool is_classifier() const { return architecture_.labels.size() > 1; }

  std::vector<int32_t> encode_chat(const Sample& sample) const {
    Sample read = sample;
    if (reads_ == "prompt_and_reply") read.messages = nullptr;
    Json chat = sample.asked();
    for (const Json& message : read.answered()) chat.push_back(message);
    try {
      return text::encode_chat(tokenizer_, chat);
    } catch (const InputError& error) {
      if (read.messages == nullptr) throw;
      // Its remedy would be for the policy's template.
      const std::string_view text = error.what();
      throw InputError("in this model, {}; give the reward `reads: prompt_and_reply`",
                       text.substr(0, text.find("; ")));
    }
  }

  // As the rows that it was trained on.
  std::vector<int32_t> encode(const Sample& sample) const {
    if (reads_ == "reply")
      return tokenizer_.encode(sample.text.empty() ? " " : sample.text,
                               /*add_special_tokens=*/true);
    if (data::prompt_settings(tokenizer_).chat) return encode_chat(sample);
    const Json& asked = sample.prompt->text;
    const std::string prompt =
        text::spelled(asked.is_array() ? asked.back().value("content", Json("")) : asked);
    return text::encode_completion(tokenizer_, prompt, sample.text, !is_classifier()).tokens;
  }

  std::vector<int32_t> tokens_of(const Sample& sample) const {
    try {
      std::vector<int32_t> tokens = encode(sample);
      if (std::ssize(tokens) <= architecture_.max_positions) return tokens;
      throw InputError("it has {} tokens, and the model {} positions; lower max_new_tokens",
                       tokens.size(), architecture_.max_positions);
    } catch (const InputError& error) {
      throw RewardFailure("{}", error.what());
    }
  }

  train::TaskSetup setup_;
  model::Architecture architecture_;
  int64_t row_;
  text::Tokenizer tokenizer_;
  std::string reads_;
  std::optional<model::Decoder> decoder_;  // Loaded on first use, by all processes together.
  std::vector<Score> scores_;
};

}  // namespace

std::unique_ptr<Reward> make_model_reward(const config::Reward& keys, const RewardSetup& setup) {
  require(setup.task != nullptr, "a reward model needs a run");
  return std::make_unique<ModelReward>(keys, *setup.task);
}

}  // namespace hone::tasks
