#include <fcntl.h>

#include <cstdio>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/os/calls.h"
#include "hone/base/own_files.h"
#include "hone/formats/save.h"
#include "hone/train/callbacks/best_score.h"
#include "hone/train/callbacks/builtin.h"
#include "hone/train/callbacks/options.h"

namespace hone::train {
namespace {

// The score lives beside the weights, which may be newer than the checkpoint that is resumed.
constexpr const char* kRecord = "score.json";

// Where a whole model waits to take the place of `best`.
fs::path successor_of(const fs::path& best) { return fs::path(best) += ".next"; }

// The two were written alike, so what only one has is a user's.
void remove_replaced(const fs::path& model, const fs::path& successor) {
  remove_own_folder(model, [&](const std::string& name) { return fs::exists(successor / name); });
}

// Ends a replacement, wherever it was cut off.
void settle(const fs::path& best) {
  const fs::path next = successor_of(best);
  if (!fs::exists(next)) return;
  if (fs::exists(best)) {
    remove_replaced(next, best);
  } else {
    fs::rename(next, best);
  }
}

void replace_with_successor(const fs::path& best) {
  const bool swapped = os::exchange_paths(successor_of(best), best);
  // Network file systems cannot swap. There, for a moment, only the successor exists.
  if (!swapped && fs::exists(best)) remove_replaced(best, successor_of(best));
  settle(best);
}

class KeepBest final : public Observer {
 public:
  KeepBest(Goal goal, std::string place) : best_(std::move(goal), std::move(place)) {}

  void check(const Run& run) override {
    best_.watch(run);
    if (!run.mesh.is_leader()) return;
    for (const fs::path& folder :
         {run.folder.best_model(), successor_of(run.folder.best_model())}) {
      if (is_vacant(folder) || fs::exists(folder / kRecord)) continue;
      throw InputError(
          "output_dir: {} is there already and is no run's; move it or choose another folder",
          folder.string());
    }
  }

  void load(const CallbackState& state) override {
    owns_folder_ = state.values.contains("kept");
    best_.load_sum(state.values);
  }

  void on_start(Run& run) override {
    const fs::path folder = run.folder.best_model();
    Json record;
    if (run.mesh.is_leader()) {
      settle(folder);
      if (owns_folder_ && fs::exists(folder / kRecord)) record = read_json_object(folder / kRecord);
    }
    record = run.mesh.broadcast(record);
    if (!record.is_null()) best_.restore(record);
  }

  void after_evaluation(Run& run, Metrics& metrics) override {
    keep_if_best(run, best_.after_evaluation(metrics));
  }
  void after_step(Run& run, const Metrics& metrics) override {
    keep_if_best(run, best_.after_step(run, metrics));
  }

  CallbackState save() override {
    CallbackState state;
    if (best_.value()) state.values["kept"] = true;
    best_.save_sum(state.values);
    return state;
  }

  void on_finish(Run& run) override {
    if (!best_.value()) return;
    log::info("the best model, with {} {:.4f} at step {}, is in {}", best_.metric(), *best_.value(),
              best_.step(), run.folder.best_model().string());
  }

 private:
  void keep_if_best(const Run& run, std::optional<double> value) {
    if (!value || !best_.offer(run.step, *value)) return;
    run.mesh.with_long_timeout([&] {
      if (run.mesh.is_leader()) {
        replace(run);
      } else {
        formats::save(run.model, run.tokenizer, {});
      }
      run.mesh.barrier();
    });
  }

  void replace(const Run& run) const {
    const fs::path folder = run.folder.best_model();
    StagedFolder staged(successor_of(folder));
    formats::save(run.model, run.tokenizer, staged.path());
    write_json(staged.path() / kRecord, best_.record());
    staged.commit();
    replace_with_successor(folder);
  }

  BestScore best_;
  // Otherwise a model in the folder may be from an attempt with another config, and sets no mark.
  bool owns_folder_ = false;
};

}  // namespace

std::unique_ptr<Callback> make_keep_best(const config::Plugin& entry, const std::string& key) {
  return std::make_unique<KeepBest>(read_options<Goal>(entry, key), place_of(entry, key));
}

}  // namespace hone::train
