#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/random.h"
#include "hone/data/user_prompt.h"
#include "hone/generate/generate.h"
#include "hone/train/callbacks/builtin.h"
#include "hone/train/callbacks/options.h"
#include "hone/train/loggers/step_lines.h"

namespace hone::train {
namespace {

struct SamplesOptions {
  std::vector<std::string> prompts;
  int64_t every = 100;
  int64_t max_tokens = 64;
  generate::Sampling sampling;
  bool raw = false;

  void describe(config::Fields& field) {
    field("prompts", prompts, "What the model answers or continues.")
        .required()
        .known_as({"prompt"});
    field("every", every, "Steps between samples.").at_least(1);
    field("max_tokens", max_tokens, "The longest sample.").at_least(1).known_as({"max_new_tokens"});
    field("temperature", sampling.temperature, "0 takes the likeliest token.").at_least(0);
    field("top_k", sampling.top_k, "Choose among this many tokens; 0 is all.").at_least(0);
    field("top_p", sampling.top_p, "Choose among the likeliest tokens with this total probability.")
        .above(0)
        .at_most(1);
    field("raw", raw, "Skip the chat template.");
  }

  void check(const config::Written& written) const {
    if (prompts.empty()) written.refuse("prompts", "the list is empty; give a prompt");
  }
};

class Samples final : public Observer {
 public:
  Samples(SamplesOptions options, std::string place)
      : options_(std::move(options)), place_(std::move(place)) {}

  void check(const Run& run) override {
    if (run.tokenizer == nullptr) {
      throw InputError("{}: samples need a tokenizer, and the run has none; set tokenizer.source",
                       place_);
    }
    if (run.mesh.is_leader() && !StepLines::may_write(file_of(run))) {
      throw InputError(
          "{}: {} is there already and is no run's; move it or choose another output_dir", place_,
          file_of(run).string());
    }
    for (size_t i = 0; i < options_.prompts.size(); ++i) {
      try {
        generate::check_prompt(request_for(run, i).prompt, run.model.decoder.architecture(), 1);
      } catch (const InputError& error) {
        throw InputError("{}.prompts[{}]: {}", place_, i, error.what());
      }
    }
  }

  void on_start(Run& run) override {
    if (run.mesh.is_leader()) lines_.emplace(file_of(run), run.step);
  }

  void after_step(Run& run, const Metrics& /*metrics*/) override {
    if (!is_due(run, options_.every)) return;
    for (size_t i = 0; i < options_.prompts.size(); ++i) {
      const auto completion =
          generate::complete(run.model.decoder, run.context, request_for(run, i));
      if (!lines_) continue;
      const std::string& prompt = options_.prompts[i];
      const std::string text = completion.text(*run.tokenizer);
      lines_->append({{"step", run.step}, {"prompt", prompt}, {"completion", text}});
      log::info("sample at step {}\n> {}\n{}", run.step, prompt, text);
    }
  }

  CallbackState save() override {
    if (lines_) lines_->sync();
    return {};
  }

 private:
  static fs::path file_of(const Run& run) { return run.folder.root / "samples.jsonl"; }

  generate::Request request_for(const Run& run, size_t index) const {
    const std::string& prompt = options_.prompts[index];
    generate::Request request{.prompt = options_.raw
                                            ? data::encode_raw_prompt(*run.tokenizer, prompt)
                                            : data::encode_prompt(*run.tokenizer, prompt),
                              .max_tokens = options_.max_tokens,
                              .sampling = options_.sampling,
                              .stop_ids = model::stop_ids(run.model, run.tokenizer)};
    // The same draws at every step, so that samples differ only by what was learned.
    request.sampling.seed = Random(run.config.seed).fork("samples").bits(index);
    return request;
  }

  SamplesOptions options_;
  std::string place_;
  std::optional<StepLines> lines_;
};

}  // namespace

std::unique_ptr<Callback> make_samples(const config::Plugin& entry, const std::string& key) {
  return std::make_unique<Samples>(read_options<SamplesOptions>(entry, key), place_of(entry, key));
}

}  // namespace hone::train
