#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "hone/generate/cache.h"
#include "hone/generate/generate.h"
#include "hone/generate/prefix_cache.h"
#include "hone/ops/backend.h"

namespace hone::generate {

// Answers many requests together on a decoder's own weights, with continuous batching: a sample
// that ends leaves the batch, and the next takes its place.
class Engine {
 public:
  struct Options {
    const text::Tokenizer* tokenizer = nullptr;  // Needed for stop strings.
    int64_t most_sequences = 64;
    // Lays out the weights that are not yet, which takes as much memory again. It pays for more
    // than one answer, and makes each answer's numbers the same in any batch.
    bool packs_weights = false;
    std::function<void()> before_step;  // May throw, to end a long run() early.
    // Unless 0, a step reads about this many tokens of prompts, in whole pages, so that a long one
    // holds up no other.
    int64_t prompt_tokens_per_step = 0;
    // Reads every prompt by way of the cache. It is slower, but then neither the pieces in which a
    // prompt is read nor the prefix cache change a bit.
    bool is_repeatable = false;
  };

  // Of one answer: the number of its request, and which of that request's samples it is.
  struct Place {
    size_t request = 0;
    int64_t sample = 0;
  };

  // An answer that has just gained a token.
  struct Progress {
    Place place;
    const Completion& answer;
    std::span<const float> logits;  // From which that token was chosen; if they are shown.
    bool has_ended;
    const CachedSequence& cache;  // Of the prompt and the answer, without its newest token.
  };
  using OnToken = std::function<bool(const Progress&)>;

  // What follows a request as it is answered. Only the first is needed.
  struct Listener {
    OnToken on_token;           // Sees every token, and ends that answer by returning false.
    bool shows_logits = false;  // They come to the host for `on_token`.
    // The tokens that a sample may take next, as for keep_only(); empty for all. Any thread calls
    // it.
    std::function<std::string_view(int64_t sample)> allowed;
    // The logits that predict each token of the prompt but the first.
    std::function<void(int64_t position, std::span<const float>)> on_prompt_logits;
    std::function<void(int64_t tokens)> on_cached;  // Of the prompt, as they are found.
  };

  // The weights must not change while it lives.
  Engine(model::Decoder decoder, ops::Context context, Options options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // The same base under other adapters, for Request::adapter. With `shares_base`, it takes the
  // engine's layers in place of its own.
  size_t add_adapter(model::Decoder decoder, bool shares_base);
  // How much of earlier prompts to keep for those that begin alike. At first, nothing.
  void keep_prefixes(int64_t tokens) { prefixes_.set_capacity(tokens); }

  // Queues a request, which must live until its samples have ended or it is dropped.
  void add(const Request& request, size_t number, Listener listener);
  // The same for one whose prompt begins with what a copy of Progress::cache holds. It goes first.
  void resume(const Request& request, size_t number, Listener listener, CachedSequence cache);
  void drop(size_t number);
  // The decode loop's one step: starts the samples that there is room for, and adds a token to
  // every answer. After an exception, drop every request.
  void step();
  bool is_idle() const;
  // Whether it needs no other process, and an answer's bits do not depend on what is decoded with
  // it.
  bool answers_alike_in_any_batch() const;

  // The rest take steps until their requests are answered.

  // Answers arrive as they end.
  void run(std::span<const Request> requests,
           const std::function<void(Place, const Completion&)>& on_answer);
  // By request, then by sample.
  std::vector<std::vector<Completion>> run(std::span<const Request> requests);
  // One answer, streamed as generate::complete() does. What the prompt shares with the last call's
  // prompt and answer is not computed again.
  Completion complete(const Request& request, const std::function<void(int32_t)>& on_token = {});

 private:
  struct Job;
  struct Sample;

  // The last answer of complete(), with its prompt.
  struct Prefix {
    std::vector<int32_t> tokens;
    CachedSequence cache;
    int64_t longest = 0;
  };

  Job& enqueue(const Request& request, size_t number, Listener listener);
  void finish_all();
  // Whether sequences that may reach these lengths get the same rotary frequencies.
  bool rotates_alike(int64_t longest, int64_t other) const;
  // The same for the jobs that can share a pass, or a prefix.
  uint64_t model_of(size_t adapter, int64_t longest) const;
  void prepare(model::Decoder& decoder) const;

  void admit();
  void decode(std::vector<Sample>& samples);
  void choose_on_host(std::vector<Sample>& samples, const Tensor& logits);
  void extend(Sample& sample, const Choice& choice, std::span<const float> logits);

  // Reads the next piece of the prompt, and gives its length.
  int64_t prefill(Job& job);
  // The logits that follow, as [predictions, vocabulary] on the device.
  Tensor forward(size_t adapter, data::Batch batch, std::span<const ops::History> histories,
                 std::span<ops::RecurrentState* const> states, bool reads_cache) const;

  const model::Architecture& architecture() const { return decoders_[0].architecture(); }

  std::deque<model::Decoder> decoders_;  // By Request::adapter.
  ops::Context context_;
  Options options_;
  std::unique_ptr<ops::KvCache> cache_;
  std::unique_ptr<ops::Replay> replay_;  // For decoding, in which launches take the most time.

  std::deque<std::shared_ptr<Job>> waiting_;
  // Each has one adapter. Under LongRoPE, short and long sequences cannot share a pass either.
  std::vector<std::vector<Sample>> batches_;
  std::optional<Prefix> prefix_;
  PrefixCache prefixes_;
};

}  // namespace hone::generate
