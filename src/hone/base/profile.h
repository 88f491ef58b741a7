#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "hone/base/stopwatch.h"

// Where one thread's time goes. While nothing records, a zone costs a load and a branch.
namespace hone::profile {

// Of a zone itself, without those inside it.
struct Cost {
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
  int64_t calls = 0;
};

struct Event {
  std::string_view name;
  double start = 0;  // Seconds since the recording began.
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
};

// Records the zones of the thread that made it, for as long as it lives.
class Recording {
 public:
  // Totals cover every zone, but only so many are kept one by one.
  explicit Recording(size_t most_events);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  double seconds() const { return watch_.seconds(); }
  const std::map<std::string_view, Cost>& costs() const { return costs_; }
  // In Chrome's trace format, which Perfetto opens.
  std::string trace() const;

 private:
  friend class Zone;

  Stopwatch watch_;
  std::map<std::string_view, Cost> costs_;
  std::vector<Event> events_;
  size_t most_events_;
};

// Names the time until its end. `name` must be a literal.
class Zone {
 public:
  explicit Zone(std::string_view name, double bytes = 0);
  Zone(const Zone&) = delete;
  Zone& operator=(const Zone&) = delete;
  ~Zone();

  // Adds to the innermost zone, if any.
  static void count(double flops, double bytes);

 private:
  Recording* recording_;
  Zone* outer_ = nullptr;
  Event event_;
  double inner_seconds_ = 0;
};

}  // namespace hone::profile
