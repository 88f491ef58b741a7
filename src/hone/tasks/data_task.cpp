#include "hone/tasks/data_task.h"

#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/data/stream/stream.h"
#include "hone/tasks/tasks.h"
#include "hone/train/callback.h"

namespace hone::tasks {
namespace {

// Keeps the stream's position in checkpoints, and ends the run where the stream ends.
class FollowsStream final : public train::Observer {
 public:
  explicit FollowsStream(data::Stream& stream) : stream_(stream) {}

  void check(const train::Run& run) override {
    run_ = &run;
    if (run.step == 0) stream_.examples(1);
  }
  void load(const train::CallbackState& state) override { stream_.go_to(state.values); }
  void on_start(train::Run& run) override { stop_at_end(run); }
  void after_update(train::Run& run, train::Metrics& /*metrics*/) override { stop_at_end(run); }
  train::CallbackState save() override { return {stream_.position_after(run_->step)}; }

 private:
  void stop_at_end(train::Run& run) {
    if (!run.config.train.max_epochs || run.is_ending()) return;
    try {
      if (stream_.examples(run.step + 1).empty())
        run.stop_reason = "the data has reached train.max_epochs";
    } catch (const Error&) {
      return;  // The next step meets it too, and saves this one first.
    }
  }

  data::Stream& stream_;
  const train::Run* run_ = nullptr;
};

}  // namespace

DataTask::DataTask(const train::TaskSetup& setup) : config_(setup.config) {
  const data::ModelLimits limits{setup.architecture.vocab_size, setup.architecture.max_positions};
  if (setup.evaluation_only) {
    splits_ = data::load_eval_sets(config_, setup.tokenizer, limits, setup.threads);
    return;
  }
  splits_ = data::load_splits(config_, setup.tokenizer, limits, setup.threads);
  if (splits_.stream) return;
  const config::Data& data = config_.data;
  sampler_.emplace(splits_.train, data.batch_size, data.shuffle, data.seed.value_or(config_.seed),
                   data.drop_last);
  const int64_t left_out = splits_.train.size() - sampler_->steps_per_epoch() * data.batch_size;
  if (left_out > 0 && splits_.train.size() < data::kEndlessRows)
    log::info("data.drop_last leaves {} rows out of each epoch", format_count(left_out));
}

int64_t DataTask::steps_per_epoch() const {
  return splits_.stream ? data::kEndlessRows : sampler_.value().steps_per_epoch();
}

std::string DataTask::fingerprint() const {
  return splits_.stream ? splits_.stream->fingerprint() : splits_.train.fingerprint();
}

std::vector<data::Example> DataTask::examples(int64_t step) const {
  if (!splits_.stream) return sampler_.value().examples(config_.data.reuse_batch ? 1 : step);
  try {
    const std::vector<data::Example>& rows = splits_.stream->examples(step);
    require(!rows.empty(), "the data has reached train.max_epochs");
    return rows;
  } catch (const InputError& error) {
    throw train::TaskError("{} (a file may be mended under checkpoint.may_change=[data])",
                           error.what());
  } catch (const Error& error) {
    throw train::TaskError("{}", error.what());
  }
}

std::unique_ptr<train::Callback> DataTask::make_callback() {
  return splits_.stream ? std::make_unique<FollowsStream>(*splits_.stream) : nullptr;
}

int64_t DataTask::longest_training_row() const {
  if (splits_.stream) return splits_.stream->longest_row();
  return sampler_ ? splits_.train.stats().longest : 0;
}

int64_t DataTask::longest_row() const {
  int64_t longest = std::max<int64_t>(longest_training_row(), 1);
  for (const data::NamedDataset& set : splits_.eval) {
    longest = std::max(longest, set.dataset.stats().longest);
  }
  return longest;
}

std::string DataTask::evaluation_fingerprint() const {
  std::string all;
  for (const data::NamedDataset& set : splits_.eval) all += set.dataset.fingerprint();
  return all;
}

int64_t DataTask::memory(const model::Model& model) const { return memory_beside(config_, model); }

void DataTask::for_each_part(
    const data::Dataset& dataset, int64_t rows,
    const std::function<void(int64_t, std::vector<data::Example>)>& visit) {
  for (int64_t first = 0; first < dataset.size(); first += rows) {
    std::vector<data::Example> part;
    for (int64_t row = first; row < std::min(first + rows, dataset.size()); ++row)
      part.push_back(dataset.example(row));
    visit(first, std::move(part));
  }
}

}  // namespace hone::tasks
