#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "hone/base/stopwatch.h"
#include "hone/hub/stores/mirror.h"

namespace hone::train {

// Brings a bucket up to date on a thread of its own, through any outage.
class Uploader {
 public:
  // `rotate` removes old checkpoints from the folder. It is called between uploads.
  Uploader(hub::RunMirror& mirror, std::string address, int64_t keep, std::function<void()> rotate);

  // `step` is that of a new checkpoint, or 0. It returns at once, and logs if the bucket is behind.
  void request(int64_t step);
  // Both throw an upload's error that is no outage.
  void poll();
  // Until the bucket is up to date. It is an Error if an outage lasts that long meanwhile.
  void wait(double outage_seconds);

 private:
  void work(const std::stop_token& stop);
  void push();
  void say_how_far_behind();

  hub::RunMirror& mirror_;
  std::string address_;
  int64_t keep_;
  std::function<void()> rotate_;

  std::mutex mutex_;
  std::condition_variable_any has_news_;
  int64_t requests_ = 0;
  int64_t requests_done_ = 0;
  int64_t saved_step_ = 0;
  int64_t uploaded_step_;
  std::string problem_;  // The last failure, unless bytes have arrived since.
  Stopwatch since_progress_;
  Stopwatch since_up_to_date_;
  std::optional<Stopwatch> since_message_;
  bool has_warned_ = false;  // Of an outage that is not over.
  std::exception_ptr failure_;
  // Destroying it lets an upload finish while the bucket answers.
  std::jthread thread_;
};

}  // namespace hone::train
