#include "hone/generate/generate.h"

#include <algorithm>
#include <numeric>

#include "hone/base/error.h"
#include "hone/generate/cache.h"
#include "hone/ops/views.h"
#include "hone/text/chat.h"

namespace hone::generate {
namespace {

// The tokens that follow `seen` cached ones, with only the last one scored.
data::Batch continuation(std::vector<int32_t> tokens, int32_t seen) {
  const auto count = static_cast<int32_t>(tokens.size());
  data::Batch batch{.tokens = std::move(tokens),
                    .positions = std::vector<int32_t>(count),
                    .segments = {{0, seen + count}},
                    .scored = {count - 1}};
  std::iota(batch.positions.begin(), batch.positions.end(), seen);
  return batch;
}

void check_prompt(const std::vector<int32_t>& prompt, const model::Architecture& architecture) {
  if (prompt.empty()) throw InputError("the prompt has no tokens; give some text");
  if (std::ssize(prompt) > architecture.max_positions) {
    throw InputError("the prompt has {} tokens, but the model has {} positions; shorten it",
                     prompt.size(), architecture.max_positions);
  }
  if (const int32_t id = std::ranges::max(prompt); id >= architecture.vocab_size) {
    throw InputError("the prompt has token {}, but the model has {} tokens; use its own tokenizer",
                     id, architecture.vocab_size);
  }
}

}  // namespace

std::vector<int32_t> encode_prompt(const text::Tokenizer& tokenizer, const std::string& prompt,
                                   bool raw, const std::string& system) {
  if (raw || !tokenizer.has_chat_template()) {
    if (!system.empty()) {
      throw InputError("--system: the model has no chat template; put the text in --prompt");
    }
    std::vector<int32_t> ids = tokenizer.encode(prompt);
    // Models learn to start a document after the token that ended the one before.
    const auto start = tokenizer.bos_id() ? tokenizer.bos_id() : tokenizer.eos_id();
    if (ids.empty() && start) ids.push_back(*start);
    return ids;
  }
  Json messages = Json::array();
  if (!system.empty()) messages.push_back({{"role", "system"}, {"content", system}});
  messages.push_back({{"role", "user"}, {"content", prompt}});
  return text::encode_chat(tokenizer, messages, {.add_generation_prompt = true});
}

Completion complete(const model::Decoder& decoder, const ops::Context& context,
                    const Request& request, const std::function<void(int32_t)>& on_token) {
  const model::Architecture& architecture = decoder.architecture();
  check_prompt(request.prompt, architecture);
  const at::NoGradGuard no_graph;
  ops::Context without_dropout = context;
  without_dropout.noise = nullptr;
  KeyValueCache cache(architecture.layers);
  const model::ForwardOptions options{.remember = std::bind_front(&KeyValueCache::append, &cache)};

  Completion completion;
  data::Batch batch = continuation(request.prompt, 0);
  for (int64_t index = 0; index < request.max_tokens; ++index) {
    const int32_t length = batch.segments[0].length;
    if (length > architecture.max_positions) {
      completion.ending = Ending::kLastPosition;
      break;
    }
    const Tensor hidden = decoder.forward(without_dropout, batch, options);
    const Tensor logits = ops::linear(without_dropout, hidden, decoder.head());
    const auto [token, log_probability] = choose(
        {ops::floats_of(logits), static_cast<size_t>(logits.numel())}, request.sampling, index);
    completion.tokens.push_back(token);
    completion.log_probabilities.push_back(log_probability);
    if (std::ranges::find(request.stop_ids, token) != request.stop_ids.end()) {
      completion.ending = Ending::kStopToken;
      break;
    }
    if (on_token) on_token(token);
    batch = continuation({token}, length);
  }
  return completion;
}

}  // namespace hone::generate
