#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "hone/generate/cache.h"
#include "hone/generate/generate.h"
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
  };
  // Sees every token of a request, and ends that answer by returning false.
  using OnToken = std::function<bool(const Progress&)>;

  // The weights must not change while it lives.
  Engine(model::Decoder decoder, ops::Context context, Options options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // Queues a request, which must live until its samples have ended or it is dropped.
  // With `shows_logits`, they come to the host for `on_token`.
  void add(const Request& request, size_t number, OnToken on_token, bool shows_logits);
  void drop(size_t number);
  // The decode loop's one step: starts the samples that there is room for, and adds a token to
  // every answer. After an exception, drop every request.
  void step();
  bool is_idle() const;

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

  Job& enqueue(const Request& request, size_t number, OnToken on_token);
  void finish_all();
  // Whether sequences that may reach these lengths get the same rotary frequencies.
  bool rotates_alike(int64_t longest, int64_t other) const;

  void admit();
  void decode(std::vector<Sample>& samples);
  void choose_on_host(std::vector<Sample>& samples, const Tensor& logits);
  void extend(Sample& sample, const Choice& choice, std::span<const float> logits);

  // Each gives the logits that follow, as [sequences, vocabulary] on the device.
  Tensor prefill(Job& job) const;
  Tensor forward(data::Batch batch, std::span<const ops::History> histories,
                 std::span<ops::RecurrentState* const> states, bool reads_cache) const;

  model::Decoder decoder_;
  ops::Context context_;
  Options options_;
  std::unique_ptr<ops::KvCache> cache_;
  std::unique_ptr<ops::Replay> replay_;  // For decoding, in which launches take the most time.

  std::deque<std::shared_ptr<Job>> waiting_;
  // Under LongRoPE, short and long sequences cannot share a pass.
  std::vector<std::vector<Sample>> batches_;
  std::optional<Prefix> prefix_;
};

}  // namespace hone::generate
