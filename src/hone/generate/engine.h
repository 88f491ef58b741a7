#pragma once

#include <optional>

#include "hone/generate/device_cache.h"
#include "hone/generate/generate.h"

namespace hone::generate {

// Answers many requests together on a decoder's own weights. A sample that ends leaves the batch,
// and the next takes its place.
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

  // Of one answer: the index of its request, and which of that request's samples it is.
  struct Place {
    size_t request = 0;
    int64_t sample = 0;
  };
  using OnAnswer = std::function<void(Place, Completion)>;

  // The weights must not change while it lives.
  Engine(model::Decoder decoder, ops::Context context, Options options);

  // Answers arrive as they end. A sample depends on its request and its number alone.
  void run(std::span<const Request> requests, const OnAnswer& on_answer);
  // By request, then by sample.
  std::vector<std::vector<Completion>> run(std::span<const Request> requests);

  // One answer, streamed as generate::complete() does. What the prompt shares with the last call's
  // prompt and answer is not computed again.
  Completion complete(const Request& request, const std::function<void(int32_t)>& on_token = {});

  // An answer that has just gained a token.
  struct Progress {
    Place place;
    const Completion& answer;
    std::span<const float> logits;  // From which that token was chosen.
    bool has_ended;
  };
  class OpenBatch;

  // The cache of one sequence of this length.
  static int64_t cache_bytes(const model::Architecture& architecture, int64_t length);

 private:
  struct Sample;

  CachedSequence new_sequence() const;
  // Whether sequences that may reach these lengths get the same rotary frequencies.
  bool rotates_alike(int64_t longest, int64_t other) const;

  // Each gives the logits that follow, one row for each sequence.
  Tensor read_prompt(CachedSequence& cache, std::span<const int32_t> prompt) const;
  Tensor advance(std::vector<Sample>& samples) const;
  Tensor extend_all(std::vector<Sample>& samples) const;
  Tensor forward(data::Batch batch, std::span<const ops::History> histories, bool starts) const;

  Sample start(const Request& request, Place place, CachedSequence cache) const;
  void extend(Sample& sample, const Choice& choice) const;

  model::Decoder decoder_;
  ops::Context context_;
  Options options_;
  ops::PageLayout layout_;
  std::unique_ptr<DeviceCache> on_device_;  // Null on a CPU.
  int64_t longest_ = 0;                     // That any sequence of the present call may become.

  std::vector<int32_t> last_tokens_;
  CachedSequence last_cache_;
};

// Engine::run() for requests that come and go between steps, as a server's do. The caller bounds
// their number.
class Engine::OpenBatch {
 public:
  // Sees every token, and ends that answer by returning false.
  using OnToken = std::function<bool(const Progress&)>;

  OpenBatch(Engine& engine, OnToken on_token);
  OpenBatch(const OpenBatch&) = delete;
  OpenBatch& operator=(const OpenBatch&) = delete;
  ~OpenBatch();

  // Reads the prompt and chooses each sample's first token. `number` names the request in a Place.
  // The request must live until its samples have ended or it is dropped.
  void add(const Request& request, size_t number);
  void drop(size_t number);
  // Adds a token to every answer. After an exception, drop them all.
  void step();

 private:
  void report(Sample& sample, std::span<const float> logits) const;

  Engine& engine_;
  OnToken on_token_;
  // Under LongRoPE, short and long sequences cannot share a pass.
  std::vector<std::vector<Sample>> passes_;
};

}  // namespace hone::generate
