#include "hone/serve/scheduler.h"

#include <chrono>
#include <utility>

#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/generate/layer_cache.h"

namespace hone::serve {
namespace {

// How soon a signal, or a client that has gone, is noticed.
constexpr std::chrono::milliseconds kPatience{50};

ApiError stopping() { return {{503}, "the server is stopping"}; }

// If every answer reaches its limit.
int64_t cache_bytes_of(const Order& order, const model::Architecture& architecture) {
  int64_t bytes = 0;
  for (const generate::Request& request : order.requests) {
    bytes += generate::cache_bytes(architecture, std::ssize(request.prompt)) +
             generate::cache_bytes(architecture, request.max_tokens) * request.samples;
  }
  return bytes;
}

}  // namespace

struct Scheduler::Job {
  Job(Order given, const model::Architecture& architecture)
      : order(std::move(given)),
        cache_bytes(cache_bytes_of(order, architecture)),
        unfinished(order.answers()) {}

  void fail(const ApiError& error) {
    failure = error;
    has_news.notify_one();
  }

  const Order order;
  const int64_t cache_bytes;
  std::vector<Transcript> transcripts;  // The engine's thread alone uses these.

  int64_t unfinished;
  std::vector<Piece> pieces;
  std::optional<ApiError> failure;
  bool is_given_up = false;
  std::condition_variable has_news;
};

Scheduler::Ticket::Ticket(Scheduler& scheduler, Order order)
    : scheduler_(scheduler),
      job_(std::make_shared<Job>(std::move(order), *scheduler.catalog_.offers[0].architecture)) {
  const Limits& limits = scheduler.limits_;
  if (job_->cache_bytes > limits.cache_bytes) {
    throw ApiError({400, "max_tokens", "context_length_exceeded"},
                   "the request may need {} of cache and the server has {}; shorten the prompt, "
                   "lower max_tokens or n, or raise --cache-gib",
                   format_bytes(job_->cache_bytes), format_bytes(limits.cache_bytes));
  }
  const int64_t answers = job_->order.answers();
  const std::scoped_lock lock(scheduler.mutex_);
  if (scheduler.is_closed_) throw stopping();
  if (scheduler.accepted_answers_ + answers > limits.batch_size + limits.queue_size) {
    throw ApiError({429, nullptr, "rate_limit_exceeded"},
                   "the queue is full; try again soon, or raise --queue-size");
  }
  scheduler.waiting_.push_back(job_);
  scheduler.accepted_answers_ += answers;
  scheduler.has_work_.notify_one();
}

const Order& Scheduler::Ticket::order() const { return job_->order; }

std::vector<Piece> Scheduler::Ticket::collect() {
  std::unique_lock lock(scheduler_.mutex_);
  job_->has_news.wait_for(lock, kPatience, [&] { return !job_->pieces.empty() || job_->failure; });
  if (job_->pieces.empty() && job_->failure) throw ApiError(*job_->failure);
  return std::exchange(job_->pieces, {});
}

void Scheduler::Ticket::give_up() {
  const std::scoped_lock lock(scheduler_.mutex_);
  if (std::exchange(job_->is_given_up, true)) return;
  scheduler_.accepted_answers_ -= job_->order.answers();
  std::erase(scheduler_.waiting_, job_);
}

Scheduler::Scheduler(generate::Engine& engine, const Catalog& catalog, Limits limits)
    : catalog_(catalog), limits_(limits), engine_(engine) {}

void Scheduler::run(const std::function<bool()>& should_stop) {
  while (!should_stop()) {
    try {
      while (const std::shared_ptr<Job> job = next_to_start()) start(job);
      engine_.step();
    } catch (const std::exception& error) {
      log::warn("the answers under way are lost: {}", error.what());
      fail_running(ApiError({500}, "{}", error.what()));
    }
    retire();
  }
  fail_running(stopping());
  retire();
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  for (const std::shared_ptr<Job>& job : waiting_) job->fail(stopping());
}

Scheduler::Load Scheduler::load() const {
  const std::scoped_lock lock(mutex_);
  Load load;
  for (const std::shared_ptr<Job>& job : running_) load.running += job->unfinished;
  for (const std::shared_ptr<Job>& job : waiting_) load.waiting += job->unfinished;
  return load;
}

std::shared_ptr<Scheduler::Job> Scheduler::next_to_start() {
  std::unique_lock lock(mutex_);
  if (running_.empty()) has_work_.wait_for(lock, kPatience, [&] { return !waiting_.empty(); });
  if (waiting_.empty()) return nullptr;
  std::shared_ptr<Job> next = waiting_.front();
  int64_t answers = next->unfinished;
  int64_t cache_bytes = next->cache_bytes;
  for (const std::shared_ptr<Job>& job : running_) {
    answers += job->unfinished;
    cache_bytes += job->cache_bytes;
  }
  if (answers > limits_.batch_size || cache_bytes > limits_.cache_bytes) return nullptr;
  const int64_t page_bytes =
      generate::cache_bytes(*catalog_.offers[0].architecture, ops::kPageTokens);
  engine_.keep_prefixes(std::min(
      limits_.prefix_tokens, (limits_.cache_bytes - cache_bytes) / page_bytes * ops::kPageTokens));
  running_.push_back(next);
  waiting_.pop_front();
  return next;
}

void Scheduler::start(const std::shared_ptr<Job>& job) {
  const Order& order = job->order;
  for (int64_t choice = 0; choice < order.answers(); ++choice)
    job->transcripts.emplace_back(order, choice);
  int64_t first_choice = 0;
  for (const generate::Request& request : order.requests) {
    started_[++next_number_] = {job, first_choice};
    engine_.add(request, next_number_, listener_for(*job, first_choice));
    first_choice += request.samples;
  }
}

generate::Engine::Listener Scheduler::listener_for(Job& job, int64_t first_choice) {
  const Order& order = job.order;
  const int64_t samples = order.requests[0].samples;
  const std::span<Transcript> own = std::span(job.transcripts).subspan(first_choice, samples);
  generate::Engine::Listener listener{
      .on_token = std::bind_front(&Scheduler::deliver, this),
      .shows_logits = order.top_logprobs.has_value(),
      .on_cached = [&started = started_.at(next_number_)](int64_t tokens) {
        started.cached_tokens += tokens;
      }};
  if (order.guidance.grammar)
    listener.allowed = [own](int64_t sample) { return own[sample].allowed(); };
  if (!order.scores_prompts()) return listener;
  listener.on_prompt_logits = [own, &prompt = order.requests[first_choice / samples].prompt,
                               top = *order.top_logprobs](int64_t position,
                                                          std::span<const float> logits) {
    const ScoredToken score = score_token(logits, prompt[position], top);
    for (Transcript& transcript : own) transcript.add_prompt_score(position, score);
  };
  return listener;
}

void Scheduler::update_masks() {
  std::vector<Grammars::Cursor*> cursors;
  std::vector<Job*> owners;
  for (const std::shared_ptr<Job>& job : running_) {
    for (Transcript& transcript : job->transcripts) {
      if (transcript.stale_cursor() == nullptr) continue;
      cursors.push_back(transcript.stale_cursor());
      owners.push_back(job.get());
    }
  }
  if (cursors.empty()) return;
  catalog_.grammars.advance(cursors);
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; i < cursors.size(); ++i) {
    if (cursors[i]->failure.empty()) continue;
    const char* parameter = owners[i]->order.guidance.parameter;
    owners[i]->fail(ApiError({400, parameter}, "{}: it could not be enforced to the end: {}",
                             parameter, cursors[i]->failure));
  }
}

bool Scheduler::deliver(const generate::Engine::Progress& progress) {
  auto& [job, first_choice, cached_tokens] = started_.at(progress.place.request);
  Piece piece = job->transcripts[first_choice + progress.place.sample].follow(progress);
  const bool goes_on = piece.finish_reason == nullptr;
  piece.cached_tokens = std::exchange(cached_tokens, 0);
  const std::scoped_lock lock(mutex_);
  if (job->failure) return false;
  if (!goes_on) --job->unfinished;
  job->pieces.push_back(std::move(piece));
  // Waking a thread for each token would take a core from the kernels.
  if (job->order.streams || job->unfinished == 0) job->has_news.notify_one();
  return goes_on;
}

void Scheduler::retire() {
  const auto is_over = [](const std::shared_ptr<Job>& job) {
    return job->unfinished == 0 || job->is_given_up || job->failure;
  };
  const std::scoped_lock lock(mutex_);
  std::erase_if(started_, [&](const auto& entry) {
    if (!is_over(entry.second.job)) return false;
    engine_.drop(entry.first);
    return true;
  });
  std::erase_if(running_, is_over);
}

void Scheduler::fail_running(const ApiError& error) {
  const std::scoped_lock lock(mutex_);
  for (const std::shared_ptr<Job>& job : running_) job->fail(error);
}

}  // namespace hone::serve
