#include "hone/generate/engine.h"

#include <algorithm>
#include <array>

#include "hone/base/error.h"
#include "hone/base/random.h"
#include "hone/data/lanes.h"
#include "hone/generate/device_sampling.h"
#include "hone/generate/layer_cache.h"
#include "hone/model/adaptation.h"
#include "hone/model/packing.h"
#include "hone/model/sharding.h"
#include "hone/ops/backend.h"
#include "hone/ops/host_tensors.h"
#include "hone/ops/threads.h"

namespace hone::generate {
namespace {

int64_t longest_of(const Request& request) {
  if (request.longest > 0) return request.longest;
  return std::ssize(request.prompt) + std::min<int64_t>(request.max_tokens, INT32_MAX);
}

std::span<const float> row_of(const Tensor& logits, int64_t row) {
  return {ops::floats_of(logits) + row * logits.size(1), static_cast<size_t>(logits.size(1))};
}

// A recurrent state can be kept only where a piece of the prompt ends.
int64_t prefix_block(const model::Architecture& architecture, int64_t piece) {
  return architecture.convolution_taps > 0 ? std::max(piece, ops::kPageTokens) : ops::kPageTokens;
}

}  // namespace

struct Engine::Job {
  const Request& request;
  size_t number;
  Listener listener;
  int64_t longest;         // That its sequences may become, which decides LongRoPE's frequencies.
  CachedSequence prompt;   // Until its last sample has started.
  Tensor first_logits;     // Likewise.
  int64_t started = 0;     // Samples.
  bool is_prefix = false;  // Its answer stays in the cache.
};

struct Engine::Sample {
  std::shared_ptr<const Job> job;
  int64_t index;
  CachedSequence cache;  // Has every token but the newest.
  std::optional<text::StreamDecoder> reader;
  std::string text;
  Completion answer;
  bool has_ended = false;

  Draw next_draw() const {
    Sampling sampling = job->request.sampling;
    if (index > 0) sampling.seed = Random(sampling.seed).bits(index);
    return {sampling, std::ssize(answer.tokens)};
  }

  bool needs_logits() const {
    return job->listener.shows_logits || job->listener.allowed ||
           job->request.penalties != Penalties();
  }

  Choice choose_from(std::span<const float> logits) const {
    const Request& request = job->request;
    const std::string_view allowed = job->listener.allowed ? job->listener.allowed(index) : "";
    const bool penalizes = request.penalties != Penalties();
    thread_local std::vector<float> changed;
    if (penalizes || !allowed.empty()) {
      changed.assign(logits.begin(), logits.end());
      if (penalizes) penalize(changed, request.penalties, request.prompt, answer.tokens);
      if (!allowed.empty()) keep_only(changed, allowed);
      logits = changed;
    }
    const Draw draw = next_draw();
    return choose(logits, draw.sampling, draw.index);
  }

  bool completes_stop_string(int32_t token) {
    if (!reader) return false;
    const size_t old_size = text.size();
    text += reader->push(token);
    return std::ranges::any_of(job->request.stop_strings, [&](const std::string& stop) {
      return text.find(stop, old_size - std::min(old_size, stop.size())) != std::string::npos;
    });
  }

  std::optional<Ending> ending_at(int32_t token, int64_t max_positions) {
    if (std::ranges::count(job->request.stop_ids, token) > 0) return Ending::kStopToken;
    if (completes_stop_string(token)) return Ending::kStopString;
    if (std::ssize(answer.tokens) >= job->request.max_tokens) return Ending::kMaxTokens;
    if (cache.length() >= max_positions) return Ending::kLastPosition;
    return std::nullopt;
  }
};

Engine::Engine(model::Decoder decoder, ops::Context context, Options options)
    : context_(std::move(context)),
      options_(std::move(options)),
      prefixes_(prefix_block(decoder.architecture(), options_.prompt_tokens_per_step)) {
  context_.noise.reset();
  model::Decoder& own = decoders_.emplace_back(std::move(decoder));
  model::refuse_classifier(architecture(), "the model");
  const int tp = own.sharding ? own.sharding->mesh().shape().tp : 1;
  cache_ = make_layer_cache(context_, part_of_rank(architecture(), tp));
  // Experts may wait for the device, and ranks for each other. ALiBi uploads its slopes.
  if (architecture().experts == 0 && !architecture().has_alibi &&
      (!own.sharding || own.sharding->mesh().size() == 1))
    replay_ = context_.backend->make_replay();
  prepare(own);
}

Engine::~Engine() = default;

void Engine::prepare(model::Decoder& decoder) const {
  if (!keeps_weights(decoder)) return;
  model::pack_weights(decoder, context_, /*for_backward=*/false, [&](const ops::Weight& weight) {
    return options_.packs_weights || weight.multiplies_in_int8(context_);
  });
  for (const auto& [name, layer] : decoder.linears()) ops::freeze_adapter(context_, *layer);
}

size_t Engine::add_adapter(model::Decoder decoder, bool shares_base) {
  if (shares_base) model::share_base(decoder, decoders_[0]);
  prepare(decoders_.emplace_back(std::move(decoder)));
  return decoders_.size() - 1;
}

uint64_t Engine::model_of(size_t adapter, int64_t longest) const {
  return 2 * adapter + (rotates_alike(longest, 1) ? 0 : 1);
}

bool Engine::rotates_alike(int64_t longest, int64_t other) const {
  return std::ranges::all_of(architecture().ropes, [&](const model::Rope& rope) {
    return rope.frequencies_for(longest) == rope.frequencies_for(other);
  });
}

Engine::Job& Engine::enqueue(const Request& request, size_t number, Listener listener) {
  require(request.max_tokens > 0 && request.samples > 0, "a request must ask for something");
  require(request.stop_strings.empty() || options_.tokenizer != nullptr,
          "stop strings need a tokenizer");
  check_prompt(request.prompt, architecture());
  return *waiting_.emplace_back(std::make_shared<Job>(
      request, number, std::move(listener), longest_of(request), CachedSequence(*cache_)));
}

void Engine::add(const Request& request, size_t number, Listener listener) {
  enqueue(request, number, std::move(listener));
}

void Engine::resume(const Request& request, size_t number, Listener listener,
                    CachedSequence cache) {
  enqueue(request, number, std::move(listener)).prompt = std::move(cache);
  std::ranges::rotate(waiting_, waiting_.end() - 1);
}

void Engine::drop(size_t number) {
  std::erase_if(waiting_, [&](const auto& job) { return job->number == number; });
  for (std::vector<Sample>& samples : batches_)
    std::erase_if(samples, [&](const Sample& sample) { return sample.job->number == number; });
}

bool Engine::is_idle() const {
  return waiting_.empty() && std::ranges::all_of(batches_, &std::vector<Sample>::empty);
}

bool Engine::answers_alike_in_any_batch() const {
  const model::Sharding* sharding = decoders_[0].sharding.get();
  return options_.packs_weights && !context_.backend->needs_large_batches() &&
         (sharding == nullptr ||
          (!sharding->shares_passes() && sharding->mesh().lockstep().size() == 1));
}

void Engine::step() {
  admit();
  for (std::vector<Sample>& samples : batches_) {
    if (samples.empty()) continue;
    if (options_.before_step) options_.before_step();
    decode(samples);
  }
}

// A request's samples share its prompt's pages, and choose their first tokens from the same logits.
void Engine::admit() {
  int64_t running = 0;
  for (const std::vector<Sample>& samples : batches_) running += std::ssize(samples);
  int64_t budget =
      options_.prompt_tokens_per_step > 0 ? options_.prompt_tokens_per_step : INT64_MAX;
  while (!waiting_.empty() && running < options_.most_sequences) {
    const std::shared_ptr<Job> job = waiting_.front();
    if (job->started == 0) {
      if (budget <= 0) return;
      budget -= prefill(*job);
    }
    if (!job->first_logits.defined()) {  // The others get their turn before its next piece.
      waiting_.pop_front();
      waiting_.push_back(job);
      continue;
    }
    const Tensor logits = job->first_logits;
    Sample sample{job, job->started++, job->prompt};
    if (job->started == job->request.samples) {
      waiting_.pop_front();
      job->prompt = CachedSequence(*cache_);
      job->first_logits.reset();
    }
    if (!job->request.stop_strings.empty()) sample.reader.emplace(*options_.tokenizer);
    extend(sample, sample.choose_from(row_of(logits, 0)), row_of(logits, 0));
    if (sample.has_ended) continue;
    const auto fitting = std::ranges::find_if(batches_, [&](const std::vector<Sample>& samples) {
      return samples.empty() || (samples[0].job->request.adapter == job->request.adapter &&
                                 rotates_alike(samples[0].job->longest, job->longest));
    });
    (fitting != batches_.end() ? *fitting : batches_.emplace_back()).push_back(std::move(sample));
    ++running;
  }
}

int64_t Engine::prefill(Job& job) {
  const std::span<const int32_t> prompt = job.request.prompt;
  const Listener& listener = job.listener;
  const uint64_t model = model_of(job.request.adapter, job.longest);
  // The last token is always computed, for its logits.
  const CachedSequence* kept = prefixes_.find(model, prompt.first(prompt.size() - 1));
  if (kept != nullptr && kept->length() > job.prompt.length() && !listener.on_prompt_logits) {
    if (listener.on_cached) listener.on_cached(kept->length() - job.prompt.length());
    job.prompt = *kept;
  }
  const int64_t piece = options_.prompt_tokens_per_step;
  const auto known = static_cast<int32_t>(job.prompt.length());
  const int64_t end = std::min(std::ssize(prompt), piece > 0 ? known + piece : INT64_MAX);
  const auto count = static_cast<int32_t>(end - known);
  data::Batch batch{.tokens = {prompt.begin() + known, prompt.begin() + end},
                    .segments = {{0, count}},
                    .longest = job.longest};
  for (int32_t i = listener.on_prompt_logits ? 0 : count - 1; i < count; ++i)
    batch.scored.push_back(i);
  const int64_t predictions = std::ssize(batch.scored);
  job.prompt.grow(count);
  if (!job.is_prefix) job.prompt.seal();
  std::vector<ops::History> histories;
  for (int32_t position = known; position < end; ++position) {
    batch.positions.push_back(position);
    histories.push_back(job.prompt.up_to(position + 1));
  }
  // Many queries at once are faster in blocks.
  const Tensor logits =
      forward(job.request.adapter, std::move(batch), histories, std::array{job.prompt.state()},
              /*reads_cache=*/known > 0 || options_.is_repeatable)
          .cpu()
          .contiguous();
  for (int64_t next = known + 1;
       listener.on_prompt_logits && next <= std::min(end, std::ssize(prompt) - 1); ++next)
    listener.on_prompt_logits(next, row_of(logits, next - known - 1));
  prefixes_.add(model, prompt, job.prompt);
  if (end == std::ssize(prompt)) job.first_logits = logits.narrow(0, predictions - 1, 1);
  return count;
}

void Engine::decode(std::vector<Sample>& samples) {
  data::Batch batch{.longest = samples[0].job->longest};
  std::vector<ops::History> histories;
  std::vector<ops::RecurrentState*> states;
  for (Sample& sample : samples) {
    states.push_back(sample.cache.state());
    batch.scored.push_back(static_cast<int32_t>(batch.size()));
    batch.tokens.push_back(sample.answer.tokens.back());
    batch.positions.push_back(static_cast<int32_t>(sample.cache.length()));
    sample.cache.grow(1);
    histories.push_back(sample.cache.up_to(sample.cache.length()));
  }
  Tensor logits = forward(samples[0].job->request.adapter, std::move(batch), histories, states,
                          /*reads_cache=*/true);
  if (logits.is_cpu() || std::ranges::any_of(samples, &Sample::needs_logits)) {
    choose_on_host(samples, logits.cpu().contiguous());
  } else {
    std::vector<Draw> draws;
    std::ranges::transform(samples, std::back_inserter(draws), &Sample::next_draw);
    for (size_t row = 0;
         const Choice& choice : choose_on_device(*context_.backend, std::move(logits), draws))
      extend(samples[row++], choice, {});
  }
  std::erase_if(samples, [](const Sample& sample) { return sample.has_ended; });
}

void Engine::choose_on_host(std::vector<Sample>& samples, const Tensor& logits) {
  std::vector<Choice> choices(samples.size());
  ops::parallel_ranges(std::ssize(samples), logits.size(1), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row)
      choices[row] = samples[row].choose_from(row_of(logits, row));
  });
  for (int64_t row = 0; row < std::ssize(samples); ++row)
    extend(samples[row], choices[row], row_of(logits, row));
}

Tensor Engine::forward(size_t adapter, data::Batch batch, std::span<const ops::History> histories,
                       std::span<ops::RecurrentState* const> states, bool reads_cache) const {
  const at::NoGradGuard no_graph;
  cache_->begin_pass(histories, /*only_stores=*/!reads_cache);
  const Tensor of_cache = cache_->description_of_pass();
  const bool replays = replay_ && of_cache.defined() && batch.segments.empty();
  if (replays || context_.backend->lanes() > 0) batch = data::padded(batch);
  const ops::Batch placed(*context_.backend, std::move(batch));
  const auto work = [&] {
    const model::ForwardOptions options{
        .cache = cache_.get(), .reads_cache = reads_cache, .states = states};
    const model::Decoder& decoder = decoders_.at(adapter);
    return ops::logits(context_, decoder.forward(context_, placed, options), decoder.head);
  };
  if (!replays) return work();
  return replay_
      ->run(static_cast<int>(model_of(adapter, placed.host.longest)),
            {placed.tokens, placed.positions, placed.scored, of_cache}, work)
      .narrow(0, 0, std::ssize(histories));
}

void Engine::extend(Sample& sample, const Choice& choice, std::span<const float> logits) {
  const Job& job = *sample.job;
  Completion& answer = sample.answer;
  answer.tokens.push_back(choice.token);
  answer.log_probabilities.push_back(choice.log_probability);
  answer.entropy += choice.entropy;
  const auto ending = sample.ending_at(choice.token, architecture().max_positions);
  if (ending) answer.ending = *ending;
  const bool goes_on = job.listener.on_token(
      {{job.number, sample.index}, answer, logits, ending.has_value(), sample.cache});
  sample.has_ended = ending || !goes_on;
  if (!sample.has_ended || !job.is_prefix) return;
  prefix_ = {job.request.prompt, sample.cache, job.longest};
  prefix_->tokens.insert(prefix_->tokens.end(), answer.tokens.begin(), answer.tokens.end());
}

void Engine::finish_all() {
  try {
    while (!is_idle()) step();
  } catch (...) {
    waiting_.clear();
    batches_.clear();
    throw;
  }
}

// As in transformers, the longest of a call's requests decides LongRoPE's frequencies for all.
void Engine::run(std::span<const Request> requests,
                 const std::function<void(Place, const Completion&)>& on_answer) {
  int64_t longest = 0;
  for (const Request& request : requests) {
    check_prompt(request.prompt, architecture());
    longest = std::max(longest, longest_of(request));
  }
  const auto report = [&](const Progress& progress) {
    if (progress.has_ended) on_answer(progress.place, progress.answer);
    return true;
  };
  for (size_t i = 0; i < requests.size(); ++i) enqueue(requests[i], i, {report}).longest = longest;
  finish_all();
}

std::vector<std::vector<Completion>> Engine::run(std::span<const Request> requests) {
  std::vector<std::vector<Completion>> answers;
  for (const Request& request : requests) answers.emplace_back(request.samples);
  run(requests, [&](Place place, const Completion& answer) {
    answers[place.request][place.sample] = answer;
  });
  return answers;
}

Completion Engine::complete(const Request& request, const std::function<void(int32_t)>& on_token) {
  check_prompt(request.prompt, architecture());
  if (request.max_tokens < 1) return {};
  Request one = request;
  one.samples = 1;
  Completion answer;
  const auto follow = [&](const Progress& progress) {
    if (on_token && progress.answer.ending != Ending::kStopToken)
      on_token(progress.answer.tokens.back());
    if (progress.has_ended) answer = progress.answer;
    return true;
  };
  Job& job = enqueue(one, 0, {follow});
  job.is_prefix = true;
  if (auto last = std::exchange(prefix_, std::nullopt);
      last && rotates_alike(last->longest, job.longest)) {
    const int64_t shared =
        std::ranges::mismatch(last->tokens, one.prompt).in1 - last->tokens.begin();
    job.prompt = std::move(last->cache);
    job.prompt.shorten(std::min(shared, std::ssize(one.prompt) - 1));
  }
  finish_all();
  return answer;
}

}  // namespace hone::generate
