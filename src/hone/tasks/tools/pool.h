#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "hone/tasks/tools/connection.h"

namespace hone::tasks {

// Runs requests beside the caller, on a thread for each connection.
class ToolPool {
 public:
  using Answers = std::map<int64_t, Json>;  // By sample: a list, with one for each request.

  explicit ToolPool(const config::Config& config);
  ToolPool(const ToolPool&) = delete;
  ToolPool& operator=(const ToolPool&) = delete;
  ~ToolPool();

  // They run in order. A sample has one such list under way at most, and if it has a Python
  // environment, all go to one process.
  void post(int64_t sample, std::vector<Json> requests);

  enum class Wait { kNot, kForOne, kForAll };
  Answers take(Wait wait);
  // Drops what has not begun, and the answers of what has.
  void clear();

 private:
  struct Job {
    int64_t sample;
    std::vector<Json> requests;
  };

  void work(const std::stop_token& stop, Connection& connection, int64_t index);

  std::vector<std::unique_ptr<Connection>> connections_;
  bool keeps_state_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Job> waiting_;
  int64_t running_ = 0;
  Answers answers_;
  std::vector<std::jthread> threads_;
};

}  // namespace hone::tasks
