#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "hone/serve/api_error.h"
#include "hone/serve/transcript.h"

namespace hone::serve {

// Feeds the orders of many threads to one engine. An order joins the batch at the next step that
// has room for it, in the order of arrival.
class Scheduler {
  struct Job;

 public:
  struct Limits {
    int64_t batch_size = 0;  // Answers that are computed together.
    int64_t queue_size = 0;  // Further answers that may wait.
    int64_t cache_bytes = 0;
    int64_t prefix_tokens = 0;  // They use the part of the cache that no answer needs.
  };

  // An order's place, in the queue and then in the batch. The work ends with this object.
  class Ticket {
   public:
    // An ApiError if there is no room, or never will be.
    Ticket(Scheduler& scheduler, Order order);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket() { give_up(); }

    const Order& order() const;
    // The pieces since the last call, after a short wait if there are none. An ApiError if no more
    // will come.
    std::vector<Piece> collect();
    void give_up();

   private:
    Scheduler& scheduler_;
    std::shared_ptr<Job> job_;
  };

  // Both must outlive it.
  Scheduler(generate::Engine& engine, const Catalog& catalog, Limits limits);

  // Computes on the calling thread until `should_stop`, and then fails the orders that are left.
  void run(const std::function<bool()>& should_stop);

  // For the engine to call before each of its passes that adds tokens.
  void update_masks();

  struct Load {
    int64_t running = 0;
    int64_t waiting = 0;
  };
  Load load() const;  // In answers.

 private:
  std::shared_ptr<Job> next_to_start();
  void start(const std::shared_ptr<Job>& job);
  generate::Engine::Listener listener_for(Job& job, int64_t first_choice);
  bool deliver(const generate::Engine::Progress& progress);
  void retire();
  void fail_running(const ApiError& error);

  const Catalog& catalog_;
  const Limits limits_;

  // Of the thread in run(). The engine knows each request by its key here.
  struct Started {
    std::shared_ptr<Job> job;
    int64_t first_choice = 0;
    int64_t cached_tokens = 0;
  };
  std::map<size_t, Started> started_;
  size_t next_number_ = 0;
  generate::Engine& engine_;

  mutable std::mutex mutex_;  // Guards what follows, and what jobs share with their tickets.
  std::condition_variable has_work_;
  std::deque<std::shared_ptr<Job>> waiting_;
  std::vector<std::shared_ptr<Job>> running_;
  int64_t accepted_answers_ = 0;
  bool is_closed_ = false;
};

}  // namespace hone::serve
