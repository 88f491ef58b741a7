#include "hone/train/uploader.h"

#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/hub/retries.h"

namespace hone::train {
namespace {

constexpr double kSecondsBetweenWarnings = 60;

}  // namespace

Uploader::Uploader(hub::RunMirror& mirror, std::string address, int64_t keep,
                   std::function<void()> rotate)
    : mirror_(mirror),
      address_(std::move(address)),
      keep_(keep),
      rotate_(std::move(rotate)),
      uploaded_step_(mirror.newest_step()),
      thread_([this](const std::stop_token& stop) { work(stop); }) {}

void Uploader::request(int64_t step) {
  const std::scoped_lock lock(mutex_);
  const bool is_behind = requests_done_ < requests_;
  saved_step_ = std::max(saved_step_, step);
  if (is_behind) {
    say_how_far_behind();
  } else {
    since_progress_ = since_up_to_date_ = {};
  }
  ++requests_;
  has_news_.notify_all();
}

void Uploader::say_how_far_behind() {
  const bool is_outage = !problem_.empty() && since_progress_.seconds() > 1;
  const bool is_due = !since_message_ || since_message_->seconds() >= kSecondsBetweenWarnings;
  const bool is_slow =
      saved_step_ > uploaded_step_ && since_up_to_date_.seconds() > kSecondsBetweenWarnings;
  if (is_outage ? has_warned_ && !is_due : !is_slow || !is_due) return;
  since_message_.emplace();
  has_warned_ |= is_outage;
  const std::string state =
      fmt::format("{} is behind: it has {}, and step {} waits on this machine", address_,
                  uploaded_step_ > 0 ? fmt::format("step {}", uploaded_step_) : "no checkpoint",
                  std::max(saved_step_, uploaded_step_));
  if (!is_outage) {
    log::info("{}", state);
  } else {
    log::warn("{}; nothing has arrived for {} ({})", state,
              format_duration(since_progress_.seconds()), problem_);
  }
}

void Uploader::poll() {
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

void Uploader::wait(double outage_seconds) {
  std::unique_lock lock(mutex_);
  const Stopwatch waited;
  const auto is_over = [&] { return failure_ || requests_done_ == requests_; };
  while (!has_news_.wait_for(lock, std::chrono::milliseconds(200), is_over)) {
    if (problem_.empty()) continue;
    say_how_far_behind();
    if (std::min(waited.seconds(), since_progress_.seconds()) < outage_seconds) continue;
    throw Error(
        "{}, for longer than checkpoint.outage_minutes; the run is kept in {}, and the same "
        "command on this machine uploads it",
        problem_, mirror_.folder().string());
  }
  if (failure_) std::rethrow_exception(failure_);
}

void Uploader::push() {
  std::unique_lock lock(mutex_);
  const int64_t request = requests_;
  lock.unlock();
  mirror_.push(keep_);
  rotate_();
  lock.lock();
  uploaded_step_ = mirror_.newest_step();
  requests_done_ = request;
  problem_.clear();
  if (uploaded_step_ >= saved_step_ && std::exchange(has_warned_, false))
    log::info("{} has caught up", address_);
  has_news_.notify_all();
}

void Uploader::work(const std::stop_token& stop) {
  const auto note = [this](const std::string& problem) {
    const std::scoped_lock lock(mutex_);
    problem_ = problem;
    if (problem.empty()) since_progress_ = {};
  };
  const hub::BackgroundWork background(
      {.stop = stop, .on_failure = note, .on_progress = [&] { note(""); }});
  const auto is_asked = [&] {
    std::unique_lock lock(mutex_);
    return has_news_.wait(lock, stop, [&] { return requests_done_ < requests_; });
  };
  try {
    while (is_asked()) {
      try {
        push();
      } catch (const hub::Unreachable& outage) {
        note(outage.what());
        rotate_();
        if (!hub::sleep_unless_stopped(1, stop)) return;
      }
    }
  } catch (const std::exception& error) {
    const std::scoped_lock lock(mutex_);
    failure_ = saved_step_ == 0
                   ? std::current_exception()
                   : std::make_exception_ptr(Error("cannot upload the checkpoint of step {}: {}",
                                                   saved_step_, error.what()));
    has_news_.notify_all();
  }
}

}  // namespace hone::train
