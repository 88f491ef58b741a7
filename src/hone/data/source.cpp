#include "hone/data/source.h"

#include <algorithm>
#include <span>
#include <utility>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/data/cache.h"
#include "hone/data/combine.h"
#include "hone/data/direct_rows.h"
#include "hone/data/paths.h"
#include "hone/data/prompts.h"
#include "hone/data/readers/reader.h"
#include "hone/text/chat.h"

namespace hone::data {
namespace {

// Where a long row is refused, none was dropped for its length.
std::string reason_for_dropping(const Settings& settings) {
  if (settings.refuses_overlong()) return "no question or nothing to score";
  return fmt::format("no question, or nothing to score {} {} tokens",
                     settings.overlong == config::Overlong::kDrop ? "or more than" : "in the first",
                     settings.longest_whole_row());
}

Dataset reported(std::span<const fs::path> files, const Stored& stored, const Settings& settings) {
  report_columns(files, stored.columns, settings);
  report_losses(files, stored, settings);
  return stored.dataset;
}

Dataset unless_empty(Dataset dataset, const Files& source, const Settings& settings) {
  if (dataset.size() > 0) return dataset;
  if (dataset.stats().dropped == 0) throw InputError("{}: has no rows; add some", source.name);
  throw InputError(
      "{}: nothing to score in any row ({} dropped); a row needs some text, a prompt and its "
      "completion, an assistant's turn or a label{}",
      source.name, format_count(dataset.stats().dropped),
      settings.refuses_overlong()
          ? ", so check the rows"
          : fmt::format(" within its first {} tokens, so check the rows or raise data.max_length",
                        settings.longest_whole_row()));
}

}  // namespace

void report_columns(std::span<const fs::path> files, const ColumnUse& use,
                    const Settings& settings) {
  const std::string name =
      files.front().string() + (files.size() > 1 ? " and the other files" : "");
  // Templates may read any column.
  if (const std::string text = use.describe(); !text.empty() && settings.derive.empty())
    log::info("{}: {}", name, text);
  if (use.has_tools && !text::writes_tools(*settings.tokenizer)) {
    log::info("{}: the chat template does not list the tools, here or when the model is used",
              name);
  }
}

void report_losses(std::span<const fs::path> files, const Stored& stored,
                   const Settings& settings) {
  const int64_t max_length = settings.longest_whole_row();
  const auto place = [&](Origin origin) { return locate(files[origin.file], origin.line); };
  const auto others = [](int64_t count) {
    return count == 1 ? "this row" : fmt::format("this row and {} more", format_count(count - 1));
  };
  const Stats& stats = stored.dataset.stats();
  if (stored.losses.split > 0) {
    log::info(
        "{}: the chat template leaves out the reasoning of earlier replies, so {} of them have a "
        "row of their own",
        files.front().string(), format_count(stored.losses.split));
  }
  if (stats.cut > 0) {
    log::warn("{}: cut {} at {} tokens; the longest has {}, so raise data.max_length to keep more",
              place(stored.losses.first_cut), others(stats.cut), max_length,
              stored.losses.longest_cut);
  }
  if (stats.dropped > 0 && stats.rows > 0) {
    log::warn("{}: dropped {}, with {}", place(stored.losses.first_dropped), others(stats.dropped),
              reason_for_dropping(settings));
  }
}

Dataset load_source(const Files& source, const Settings& settings, int threads) {
  if (settings.kind == RowKind::kPrompts) return load_prompts(source, settings);
  std::vector<Dataset> parts;
  std::vector<fs::path> waiting;
  const auto load_waiting = [&] {
    if (!waiting.empty())
      parts.push_back(reported(waiting, cached_rows(waiting, settings, threads), settings));
    waiting.clear();
  };
  for (const fs::path& file : source.paths) {
    if (settings.kind == RowKind::kPairs && is_token_file(file)) {
      throw InputError("{}: holds tokens, but this task needs rows with `chosen` and `rejected`",
                       file.string());
    }
    if (settings.has_labels() && is_token_file(file))
      throw InputError("{}: holds tokens, but this task needs rows with a `label`", file.string());
    auto tokens = is_token_file(file) ? open_tokens(file) : nullptr;
    if (tokens && tokens->flat()) {
      load_waiting();
      parts.push_back(flat_rows(std::move(tokens), settings));
    } else {
      waiting.push_back(file);
    }
  }
  load_waiting();
  return unless_empty(concatenate(std::move(parts)), source, settings);
}

HoldOut load_holding_out(const Files& source, const Settings& settings, int threads,
                         double fraction, const Random& random) {
  const std::vector<fs::path>& files = source.paths;
  // A few long texts cannot give up a share of their number.
  const bool has_texts = std::ranges::any_of(files, is_text_file);
  if (settings.kind != RowKind::kExamples || std::ranges::any_of(files, is_token_file) ||
      (std::ranges::all_of(files, is_text_file) && fraction * std::ssize(files) < 1)) {
    return {load_source(source, settings, threads)};
  }
  if (!settings.pack && !has_texts) {
    const Stored whole = cached_rows(files, settings, threads);
    if (whole.losses.split == 0)
      return {unless_empty(reported(files, whole, settings), source, settings)};
  }
  const Stored kept = cached_rows(files, settings, threads, {fraction, random, false});
  const Stored held = cached_rows(files, settings, threads, {fraction, random, true});
  HoldOut sides{unless_empty(reported(files, kept, settings), source, settings), held.dataset};
  report_losses(files, held, settings);
  return sides;
}

}  // namespace hone::data
