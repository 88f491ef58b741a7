#include "hone/tasks/tools/pool.h"

#include <algorithm>

namespace hone::tasks {

ToolPool::ToolPool(const config::Config& config) {
  const config::Reinforcement& keys = *config.reinforcement();
  keeps_state_ = keys.environment && !keys.environment->is_http();
  for (int64_t i = 0; i < keys.tool_workers; ++i) connections_.push_back(connect_to_tools(config));
  for (int64_t i = 0; i < keys.tool_workers; ++i)
    threads_.emplace_back(
        [this, i](const std::stop_token& stop) { work(stop, *connections_[i], i); });
}

ToolPool::~ToolPool() { clear(); }

void ToolPool::post(int64_t sample, std::vector<Json> requests) {
  const std::scoped_lock lock(mutex_);
  waiting_.push_back({sample, std::move(requests)});
  changed_.notify_all();
}

ToolPool::Answers ToolPool::take(Wait wait) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] {
    return wait == Wait::kNot || (wait == Wait::kForOne && !answers_.empty()) ||
           (waiting_.empty() && running_ == 0);
  });
  return std::exchange(answers_, {});
}

void ToolPool::clear() {
  {
    const std::scoped_lock lock(mutex_);
    waiting_.clear();
  }
  take(Wait::kForAll);
}

void ToolPool::work(const std::stop_token& stop, Connection& connection, int64_t index) {
  const auto next = [&] {
    return std::ranges::find_if(waiting_, [&](const Job& job) {
      return !keeps_state_ || job.sample % std::ssize(connections_) == index;
    });
  };
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return next() != waiting_.end(); })) {
    const auto found = next();
    const Job job = std::move(*found);
    waiting_.erase(found);
    ++running_;
    lock.unlock();
    Json answers = Json::array();
    for (const Json& request : job.requests) answers.push_back(connection.ask(request));
    lock.lock();
    --running_;
    answers_[job.sample] = std::move(answers);
    changed_.notify_all();
  }
}

}  // namespace hone::tasks
