#include "hone/base/profile.h"

#include <fmt/format.h>

#include <iterator>
#include <utility>

namespace hone::profile {
namespace {

thread_local Recording* current_recording = nullptr;
thread_local Zone* innermost_zone = nullptr;

}  // namespace

Recording::Recording(size_t most_events) : most_events_(most_events) {
  events_.resize(most_events);  // So that recording touches no fresh page.
  events_.clear();
  watch_ = {};
  current_recording = this;
}

Recording::~Recording() {
  if (current_recording == this) current_recording = nullptr;
}

std::string Recording::trace() const {
  std::string text = R"({"displayTimeUnit": "ms", "traceEvents": [)";
  for (const Event& event : events_) {
    fmt::format_to(std::back_inserter(text),
                   R"({}{{"name": "{}", "ph": "X", "pid": 1, "tid": 1, "ts": {:.3f}, )"
                   R"("dur": {:.3f}, "args": {{"flops": {:.0f}, "bytes": {:.0f}}}}})",
                   &event == events_.data() ? "\n" : ",\n", event.name, event.start * 1e6,
                   event.seconds * 1e6, event.flops, event.bytes);
  }
  return text + "\n]}\n";
}

Zone::Zone(std::string_view name, double bytes) : recording_(current_recording) {
  if (recording_ == nullptr) return;
  outer_ = std::exchange(innermost_zone, this);
  event_ = {.name = name, .start = recording_->seconds(), .bytes = bytes};
}

Zone::~Zone() {
  if (recording_ == nullptr) return;
  innermost_zone = outer_;
  event_.seconds = recording_->seconds() - event_.start;
  if (outer_ != nullptr) outer_->inner_seconds_ += event_.seconds;
  Cost& cost = recording_->costs_[event_.name];
  cost = {cost.seconds + event_.seconds - inner_seconds_, cost.flops + event_.flops,
          cost.bytes + event_.bytes, cost.calls + 1};
  if (recording_->events_.size() < recording_->most_events_) recording_->events_.push_back(event_);
}

void Zone::count(double flops, double bytes) {
  if (innermost_zone == nullptr) return;
  innermost_zone->event_.flops += flops;
  innermost_zone->event_.bytes += bytes;
}

}  // namespace hone::profile
