#include "hone/hub/retries.h"

#include <curl/curl.h>

#include <algorithm>
#include <cmath>
#include <condition_variable>
#include <ctime>

#include "hone/base/log.h"

namespace hone::hub {
namespace {

constexpr int kAttemptsUnanswered = 5;
constexpr double kLongestPause = 30;
constexpr double kLongestAskedWait = 600;  // The hub counts requests in windows of five minutes.

thread_local const BackgroundWork::Options* background_work = nullptr;

std::optional<double> requested_wait(const Response& response) {
  // The hub's is `RateLimit: "api";r=0;t=55`, with the seconds until its window ends.
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  if (const size_t at = limit.find(";t="); response.status == 429 && at != std::string::npos)
    return std::strtol(limit.c_str() + at + 3, nullptr, 10) + 1.0;
  if (const auto seconds = response.number("retry-after")) return *seconds;
  const time_t date = curl_getdate(response.header("retry-after").c_str(), nullptr);
  if (date < 0) return std::nullopt;
  return std::difftime(date, std::time(nullptr));
}

}  // namespace

void Retries::wait_after(const Response& failed) {
  const std::string problem = fmt::format("{}: {}", subject_, failed.problem());
  if (!failed.worth_retrying()) throw NetworkError("{}", problem);
  const BackgroundWork::Options* background = BackgroundWork::current();
  if (background != nullptr && background->on_failure) background->on_failure(problem);
  was_answered_ |= failed.status != 0;
  const double seconds = std::max(
      requested_wait(failed).value_or(std::min(std::ldexp(0.5, failures_), kLongestPause)), 0.0);
  const int attempts = was_answered_ ? attempts_ : std::min(attempts_, kAttemptsUnanswered);
  if (++failures_ < attempts && seconds <= kLongestAskedWait) {
    if (background == nullptr) log::warn("{}; trying again in {:g} s", problem, seconds);
    const BackgroundWork::Options options =
        background != nullptr ? *background : BackgroundWork::Options{};
    if (options.retries && sleep_unless_stopped(seconds, options.stop)) return;
  }
  if (failed.status == 429) throw RateLimited("{}, its limit on requests", problem);
  throw Unreachable("{}", problem);
}

void Retries::note_progress() {
  failures_ = 0;
  was_answered_ = true;
  BackgroundWork::note_progress();
}

BackgroundWork::BackgroundWork(Options options) : options_(std::move(options)) {
  background_work = &options_;
}

BackgroundWork::~BackgroundWork() { background_work = nullptr; }

const BackgroundWork::Options* BackgroundWork::current() { return background_work; }

void BackgroundWork::note_progress() {
  if (background_work != nullptr && background_work->on_progress) background_work->on_progress();
}

bool sleep_unless_stopped(double seconds, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, std::chrono::duration<double>(seconds),
                                                 [&] { return stop.stop_requested(); });
}

}  // namespace hone::hub
