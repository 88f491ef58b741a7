#include <fmt/args.h>

#include <cmath>

#include "hone/base/log.h"
#include "hone/data/splits.h"
#include "hone/hub/run_mark.h"
#include "hone/model/cost.h"
#include "hone/train/callbacks/builtin.h"
#include "hone/train/callbacks/options.h"
#include "hone/train/loggers/builtin.h"
#include "hone/train/loggers/log_file.h"

namespace hone::train {
namespace {

struct LineOutput {
  std::string format;
  int64_t every = 1;
  std::optional<std::string> file;
  std::optional<int64_t> steps_per_file;

  void describe(config::Fields& field) {
    field("format", format, "Text with figures in braces, such as `{step}: {loss:.3f}`.")
        .required()
        .shorthand();
    field("every", every, "Steps between lines.").at_least(1);
    field("file", file, "In place of standard error; in the run's folder unless it is absolute.")
        .path();
    field("steps_per_file", steps_per_file,
          "Write a file this often, named with {first} and {last}.")
        .at_least(1)
        .only_if(file.has_value(), "`file` is set");
  }
};

struct LinesOptions {
  std::vector<LineOutput> outputs;

  void describe(config::Fields& field) { field("outputs", outputs, "What to write.").required(); }
};

// Nothing if the format names a figure that is not there.
std::optional<std::string> fill_in(const std::string& format, const Metrics& figures) {
  fmt::dynamic_format_arg_store<fmt::format_context> arguments;
  for (const auto& [name, value] : figures.entries())
    arguments.push_back(fmt::arg(name.c_str(), value));
  try {
    return fmt::vformat(format, arguments);
  } catch (const fmt::format_error&) {
    return std::nullopt;
  }
}

// Checks each file that begins and ends as the pattern does.
void check_numbered_files(const Run& run, const fs::path& pattern) {
  const std::string name = pattern.filename();
  const std::string start = name.substr(0, name.find('{'));
  const std::string end = name.substr(name.rfind('}') + 1);
  const hub::RunMark mark(run.folder.root);
  std::error_code absent;
  for (const auto& entry :
       fs::directory_iterator(run.folder.root / pattern.parent_path(), absent)) {
    const std::string found = entry.path().filename();
    const bool is_numbered =
        found == name || found.find_first_of("0123456789", start.size()) == start.size();
    if (is_numbered && found.starts_with(start) && found.ends_with(end) &&
        !mark.may_replace_log(pattern.parent_path() / found))
      check_log_file(run, pattern.parent_path() / found);
  }
}

// Lines in a format of the user's, such as another program's log.
class Lines final : public Observer {
 public:
  Lines(LinesOptions options, std::string place)
      : outputs_(std::move(options.outputs)), place_(std::move(place)) {}

  void check(const Run& run) override {
    const model::Architecture& a = run.model.decoder.architecture();
    const int64_t length = data::resolve_max_length(run.config, {a.vocab_size, a.max_positions});
    device_tokens_ = static_cast<double>(run.config.data.batch_size) * length / run.devices();
    device_tflop_ =
        device_tokens_ * model::Flops(run.model.decoder).per_token_in_rows_of(length) / 1e12;
    for (const LineOutput& output : outputs_) {
      if (!output.file) continue;
      if (!output.steps_per_file) check_log_file(run, *output.file);
      if (output.steps_per_file) check_numbered_files(run, *output.file);
    }
  }

  void load(const CallbackState& state) override { saved_ = state.values; }

  void on_start(Run& run) override {
    states_.assign(outputs_.size(), {});
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const LineOutput& output = outputs_[i];
      if (!output.file) continue;
      if (output.steps_per_file) {
        states_[i].waiting = saved_.value(*output.file, Json("")).get<std::string>();
        continue;
      }
      // What a lost attempt wrote after the checkpoint goes.
      states_[i].path = claim_log_file(run, *output.file);
      make_folders(states_[i].path.parent_path());
      const File created(states_[i].path, File::Mode::kAppend);
      fs::resize_file(states_[i].path, std::min(fs::file_size(states_[i].path),
                                                saved_.value(size_key(output), uintmax_t{0})));
    }
  }

  void after_step(Run& run, const Metrics& metrics) override {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const LineOutput& output = outputs_[i];
      State& state = states_[i];
      state.steps += 1;
      state.seconds += metrics.find("seconds").value();
      if (is_due(run, output.every)) write_line(output, state, figures_of(run, metrics, state));
      if (output.steps_per_file && is_due(run, *output.steps_per_file))
        write_file(run, output, state);
    }
  }

  CallbackState save() override {
    CallbackState state;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (outputs_[i].steps_per_file) {
        state.values[*outputs_[i].file] = states_[i].waiting;
      } else if (outputs_[i].file) {
        state.values[size_key(outputs_[i])] = fs::file_size(states_[i].path);
      }
    }
    return state;
  }

  void on_finish(Run& /*run*/) override {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (!states_[i].has_written && states_[i].has_failed) {
        log::warn("{}.outputs[{}]: no step had the figures that its format names; check them",
                  place_, i);
      }
    }
  }

 private:
  struct State {
    double steps = 0;  // Since the last line.
    double seconds = 0;
    fs::path path;
    std::string waiting;  // For the next file.
    bool has_written = false;
    bool has_failed = false;
  };

  static std::string size_key(const LineOutput& output) { return "size of " + *output.file; }

  Metrics figures_of(const Run& run, Metrics figures, const State& state) const {
    const double rate = state.steps / state.seconds;
    figures.set("step", run.step);
    figures.set("index", run.step - 1);
    figures.set("perplexity", std::exp(figures.find("loss").value_or(NAN)));
    figures.set("steps_per_second", rate);
    figures.set("device_tokens", device_tokens_);
    figures.set("device_tflop", device_tflop_);
    figures.set("device_tokens_per_second", device_tokens_ * rate);
    figures.set("device_tflop_per_second", device_tflop_ * rate);
    return figures;
  }

  static void write_line(const LineOutput& output, State& state, const Metrics& figures) {
    state.steps = state.seconds = 0;
    const std::optional<std::string> line = fill_in(output.format, figures);
    (line ? state.has_written : state.has_failed) = true;
    if (!line) return;
    if (!output.file) {
      log::info("{}", *line);
    } else if (output.steps_per_file) {
      state.waiting += *line + '\n';
    } else {
      File(state.path, File::Mode::kAppend).write(*line + '\n');
    }
  }

  static void write_file(const Run& run, const LineOutput& output, State& state) {
    Metrics ends;
    const int64_t last = run.step - 1;
    ends.set("first", last - last % *output.steps_per_file);
    ends.set("last", last);
    const fs::path path = claim_log_file(run, fill_in(*output.file, ends).value_or(*output.file));
    make_folders(path.parent_path());
    write_file_atomically(path, std::exchange(state.waiting, {}));
  }

  std::vector<LineOutput> outputs_;
  std::string place_;
  std::vector<State> states_;
  Json saved_ = Json::object();
  // Of a step whose rows are all full.
  double device_tokens_ = 0;
  double device_tflop_ = 0;
};

}  // namespace

std::unique_ptr<Callback> make_lines(const config::Plugin& entry, const std::string& key) {
  return std::make_unique<Lines>(read_options<LinesOptions>(entry, key), place_of(entry, key));
}

}  // namespace hone::train
