#pragma once

#include <functional>
#include <stop_token>
#include <string>

#include "hone/hub/http.h"

namespace hone::hub {

// Paces the attempts at one thing: for two minutes, or for seconds if the server has never
// answered, as on a machine without a network.
class Retries {
 public:
  static constexpr int kAttempts = 10;

  explicit Retries(std::string subject, int attempts = kAttempts)
      : subject_(std::move(subject)), attempts_(attempts) {}

  // Sleeps until the next attempt is due, or throws NetworkError if there is to be none.
  void wait_after(const Response& failed);
  void note_progress();

 private:
  std::string subject_;
  int attempts_;
  int failures_ = 0;
  bool was_answered_ = false;
};

// While one lives, its thread works beside the training: it logs no retries and no downloads.
class BackgroundWork {
 public:
  struct Options {
    std::stop_token stop;  // Ends a download, or a wait for the next attempt, as Unreachable.
    bool retries = true;
    std::function<void(const std::string& problem)> on_failure;
    std::function<void()> on_progress;
  };

  explicit BackgroundWork(Options options);
  BackgroundWork(const BackgroundWork&) = delete;
  BackgroundWork& operator=(const BackgroundWork&) = delete;
  ~BackgroundWork();

  // This thread's, or null.
  static const Options* current();
  // Some more bytes have arrived for good.
  static void note_progress();

 private:
  Options options_;
};

// False if it was stopped first.
bool sleep_unless_stopped(double seconds, const std::stop_token& stop);

}  // namespace hone::hub
