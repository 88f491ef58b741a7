#include "hone/data/source.h"

#include <algorithm>
#include <span>
#include <utility>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/data/cache.h"
#include "hone/data/combine.h"
#include "hone/data/content.h"
#include "hone/data/derive.h"
#include "hone/data/paths.h"
#include "hone/data/prompts.h"
#include "hone/data/readers/reader.h"
#include "hone/data/streams.h"

namespace hone::data {
namespace {

// Goes by the first row, which has been tokenised without a fault.
void explain_columns(const fs::path& file, const Settings& settings) {
  Row row;
  if (is_token_file(file) || settings.kind == RowKind::kPairs) return;
  if (!open_derived_rows(file, settings)->next(row)) return;
  const Layout layout = find_layout(row.value, settings.columns, settings.chat);
  // Templates may read any column.
  const std::string columns = settings.derive.empty() ? describe_layout(row.value, layout) : "";
  if (!columns.empty()) {
    log::info("{}: {}", file.string(), columns);
  }
  if (std::holds_alternative<Pair>(read_content(layout, settings)) &&
      settings.tokenizer->has_chat_template()) {
    log::info(
        "{}: prompts and completions are joined as plain text, which suits `hone generate --raw`; "
        "set data.chat to true to train them as a chat",
        file.string());
  }
}

void report_losses(std::span<const fs::path> files, const Stored& stored,
                   const Settings& settings) {
  const int64_t max_length = settings.max_length;
  const auto place = [&](Origin origin) { return locate(files[origin.file], origin.line); };
  const auto others = [](int64_t count) {
    return count == 1 ? "this row" : fmt::format("this row and {} more", format_count(count - 1));
  };
  const Stats& stats = stored.dataset.stats();
  if (stats.cut > 0) {
    log::warn("{}: cut {} at {} tokens; the longest has {}, so raise data.max_length to keep more",
              place(stored.losses.first_cut), others(stats.cut), max_length,
              stored.losses.longest_cut);
  }
  if (stats.dropped > 0 && stats.rows > 0) {
    log::warn("{}: dropped {}, with nothing to score {} {} tokens",
              place(stored.losses.first_dropped), others(stats.dropped),
              settings.overlong == config::Overlong::kDrop ? "or more than" : "in the first",
              max_length);
  }
}

Dataset load_together(std::span<const fs::path> files, const Settings& settings, int threads) {
  const Stored stored = cached_rows(files, settings, threads);
  explain_columns(files.front(), settings);
  report_losses(files, stored, settings);
  return stored.dataset;
}

}  // namespace

Dataset load_source(const std::string& source, const Settings& settings, int threads) {
  if (settings.kind == RowKind::kPrompts) return load_prompts(source, settings);
  std::vector<Dataset> parts;
  std::vector<fs::path> waiting;
  const auto load_waiting = [&] {
    if (!waiting.empty()) parts.push_back(load_together(waiting, settings, threads));
    waiting.clear();
  };
  for (const fs::path& file : find_files(source)) {
    if (settings.kind == RowKind::kPairs && is_token_file(file)) {
      throw InputError("{}: holds tokens, but DPO needs rows with `chosen` and `rejected`",
                       file.string());
    }
    auto tokens = is_token_file(file) ? open_tokens(file) : nullptr;
    if (tokens && tokens->flat()) {
      load_waiting();
      parts.push_back(flat_rows(std::move(tokens), settings));
    } else {
      waiting.push_back(file);
    }
  }
  load_waiting();
  Dataset dataset = concatenate(std::move(parts));
  if (dataset.size() > 0) return dataset;
  if (dataset.stats().dropped == 0) throw InputError("{}: has no rows; add some", source);
  throw InputError(
      "{}: nothing to score in any row ({} dropped); a row needs some text, a completion, an "
      "assistant's turn or a label within its first {} tokens, so check the rows or raise "
      "data.max_length",
      source, format_count(dataset.stats().dropped), settings.max_length);
}

}  // namespace hone::data
