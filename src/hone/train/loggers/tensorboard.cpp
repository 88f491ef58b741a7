#include <charconv>
#include <map>

#include "hone/base/error.h"
#include "hone/hub/run_mark.h"
#include "hone/train/callbacks/options.h"
#include "hone/train/loggers/builtin.h"
#include "hone/train/loggers/events.h"

namespace hone::train {
namespace {

constexpr std::string_view kFilePrefix = "events.out.tfevents.";

// TensorBoard reads files in the order of their names. A count, unlike a clock, never goes back.
std::string file_name(int64_t number) { return fmt::format("{}{:06}.hone", kFilePrefix, number); }

std::map<int64_t, fs::path> own_files(const fs::path& folder) {
  std::map<int64_t, fs::path> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(kFilePrefix)) continue;
    int64_t number = 0;
    std::from_chars(name.data() + kFilePrefix.size(), name.data() + name.size(), number);
    if (name == file_name(number)) files[number] = entry.path();
  }
  return files;
}

void cut_back(const fs::path& file, int64_t steps_done) {
  const size_t size = events::length_through(MappedFile(file).bytes(), steps_done);
  if (size == 0) {
    fs::remove(file);
  } else {
    fs::resize_file(file, size);
  }
}

struct TensorBoardOptions {
  std::optional<std::string> copy;

  void describe(config::Fields& field) {
    field("copy", copy, "A second folder for the events, in the run's unless it is absolute.")
        .path();
  }
};

class TensorBoard final : public StepLogger {
 public:
  explicit TensorBoard(TensorBoardOptions options) : options_(std::move(options)) {}

  void on_start(Run& run) override {
    files_.clear();
    start_file(run, hub::RunLayout{}.tensorboard(), /*is_shared=*/false);
    if (options_.copy) start_file(run, *options_.copy, /*is_shared=*/true);
  }

  void after_step(Run& run, const Metrics& metrics) override {
    for (File& file : files_) file.write(events::scalars(run.step, metrics));
  }

  CallbackState save() override {
    for (File& file : files_) file.sync();
    return {};
  }

 private:
  // Each start gets a file of its own, as a running TensorBoard never goes back in one.
  // In a shared folder, other runs of hone may have files too.
  void start_file(const Run& run, const fs::path& place, bool is_shared) {
    const fs::path folder = run.folder.root / place;
    make_folders(folder);
    hub::RunMark mark(run.folder.root);
    const auto earlier = own_files(folder);
    for (const auto& [number, file] : earlier) {
      if (!is_shared || mark.may_replace_log(place / file.filename())) cut_back(file, run.step);
    }
    const std::string name = file_name(earlier.empty() ? 1 : earlier.rbegin()->first + 1);
    if (is_shared) mark.add(place / name);
    files_.emplace_back(folder / name).write(events::opening(run.step + 1));
  }

  TensorBoardOptions options_;
  std::vector<File> files_;
};

}  // namespace

std::unique_ptr<Callback> make_tensorboard(const config::Plugin& entry, const std::string& key) {
  return std::make_unique<TensorBoard>(read_options<TensorBoardOptions>(entry, key));
}

}  // namespace hone::train
