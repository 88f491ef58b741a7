#pragma once

#include <cstdint>

#include "hone/base/files.h"
#include "hone/base/json.h"

namespace hone::train {

// A JSON Lines file whose lines each have a `step`, in rising order.
class StepLines {
 public:
  // Drops whatever follows the last whole line of the steps already done.
  StepLines(const fs::path& path, int64_t steps_done);

  void append(const Json& line) { file_.write(dump_json(line) + '\n'); }
  void sync() { file_.sync(); }

 private:
  File file_;
};

}  // namespace hone::train
