#include "hone/train/loggers/step_lines.h"

#include <nlohmann/json.hpp>

#include <string_view>

#include "hone/hub/run_mark.h"

namespace hone::train {
namespace {

bool is_done(std::string_view line, int64_t steps_done) {
  if (!line.ends_with('\n')) return false;
  const Json row = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  const auto step = row.find("step");
  return step != row.end() && step->is_number() && step->get<double>() <= steps_done;
}

// Works backwards, so that a resume reads only the lines that it drops.
size_t bytes_to_keep(std::string_view text, int64_t steps_done) {
  while (!text.empty()) {
    const size_t previous_end = text.substr(0, text.size() - 1).rfind('\n');
    const size_t start = previous_end == std::string_view::npos ? 0 : previous_end + 1;
    if (is_done(text.substr(start), steps_done)) break;
    text = text.substr(0, start);
  }
  return text.size();
}

}  // namespace

StepLines::StepLines(const fs::path& path, int64_t steps_done) : file_(path, File::Mode::kAppend) {
  // A run that is still at step 0 evaluates its model again.
  const size_t size = steps_done > 0 ? bytes_to_keep(MappedFile(path).bytes(), steps_done) : 0;
  fs::resize_file(path, size);
}

bool StepLines::may_write(const fs::path& path) {
  constexpr std::string_view kStart = R"({"step":)";
  if (!fs::exists(path) || fs::is_empty(path)) return true;
  return hub::is_marked_run(path.parent_path()) &&
         kStart.starts_with(MappedFile(path).bytes().substr(0, kStart.size()));
}

}  // namespace hone::train
