#include "hone/train/resume.h"

#include <fmt/ranges.h>

#include <ranges>

#include "hone/config/defaults.h"
#include "hone/config/load.h"
#include "hone/formats/load.h"
#include "hone/train/inputs.h"

namespace hone::train {
namespace {

// Formats 1 and 2 do not say which keys were written, so one that has the default of their time
// counts as left out. Returns those whose default has changed since.
config::Names migrate(Resume& resume, const config::Config& now) {
  config::Config& saved = resume.progress.config;
  config::Names left_out;
  if (saved.optimizer.learning_rate == config::Optimizer::named(saved.optimizer.name).learning_rate)
    left_out.emplace_back("optimizer.learning_rate");
  if (saved.model.dropout == 0) left_out.emplace_back("model.dropout");
  if (saved.data.chat == false) left_out.emplace_back("data.chat");
  saved.data.hold_out = config::HoldOut::kRows;
  saved.data.split_chats = false;
  saved.tokenizer.train_template_tokens = false;
  left_out.insert(left_out.end(), {"data.hold_out", "data.split_chats",
                                   "tokenizer.train_template_tokens", "grpo.resample"});
  if (!saved.data.max_length) {
    constexpr int64_t kLongestFormerAuto = 2048;
    const model::Model shapes = formats::load(
        resume.checkpoint, resume.folder, formats::Content::kShapes, now.model.source.value_or(""));
    saved.data.max_length =
        std::clamp<int64_t>(shapes.decoder.architecture().max_positions, 2, kLongestFormerAuto);
    left_out.emplace_back("data.max_length");
  }
  return left_out;
}

// As checkpoint.may_change names it.
std::string section_of(const std::string& key) {
  if (key == "optimizer.learning_rate") return "schedule";
  if (key.ends_with("po.tools") || key.find("po.environment") != std::string::npos) return "tools";
  return key.ends_with("po.rewards") ? "rewards" : key.substr(0, key.find('.'));
}

}  // namespace

config::Config with_saved_defaults(config::Config config, Resume& resume) {
  const config::Config given = config;
  const config::Names written_now = config::written_keys(given);
  std::optional<config::Names>& written = resume.progress.written_keys;
  const config::Names left_out = written ? config::Names() : migrate(resume, given);
  config::take_defaults(config, resume.progress.config, [&](const std::string& key) {
    return written ? std::ranges::count(*written, key) == 0 : std::ranges::count(left_out, key) > 0;
  });
  if (!written) {
    written = written_now;
    std::erase_if(*written, [&](const auto& key) { return std::ranges::count(left_out, key) > 0; });
  }
  for (const config::Change& change :
       config::changed_keys(with_paths_of(config, resume.progress.config), config)) {
    // The defaults of a schedule follow its other keys, so a new one takes none from the old.
    if (change.key.starts_with("schedule")) config.schedule = given.schedule;
    if (std::ranges::count(written_now, change.key) > std::ranges::count(*written, change.key))
      written->push_back(change.key);
  }
  return config;
}

void refuse_changes(const config::Config& config, const Progress& saved, bool is_finished) {
  config::Names changes;
  for (const auto& [key, old_text, new_text] :
       config::changed_keys(with_paths_of(config, saved.config), config)) {
    if (!config.checkpoint.allows_change(section_of(key)))
      changes.push_back(fmt::format("{} was {} and is now {}", key, old_text, new_text));
  }
  if (changes.empty()) return;
  throw InputError(
      "{} holds a {}run with another config: {}; undo that or choose another output_dir",
      config.output_dir, is_finished ? "finished " : "", fmt::join(changes, ", "));
}

std::optional<Resume> peek_at_run(const fs::path& folder) {
  if (!hub::is_run(folder)) return std::nullopt;
  const hub::RunLayout run{folder};
  for (const int64_t step : run.saved_steps() | std::views::reverse) {
    try {
      Resume resume{run.checkpoint(step)};
      resume.checkpoint = formats::read_checkpoint(resume.folder, formats::Files::kModelUnchecked);
      resume.progress = read_progress(resume.checkpoint, resume.folder);
      return resume;
    } catch (const InputError&) {
      continue;  // Whoever loads that checkpoint reports its fault.
    }
  }
  return std::nullopt;
}

config::Config as_begun(config::Config config) {
  std::optional<Resume> resume = peek_at_run(config.output_dir);
  return resume ? with_saved_defaults(std::move(config), *resume) : config;
}

}  // namespace hone::train
