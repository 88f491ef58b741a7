#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "hone/base/error.h"
#include "hone/base/os/machine.h"
#include "hone/base/strings.h"
#include "hone/cli/commands.h"
#include "hone/config/load.h"
#include "hone/data/preview.h"
#include "hone/data/splits.h"
#include "hone/dialects/load.h"
#include "hone/hub/hub.h"
#include "hone/hub/runs.h"
#include "hone/text/prompting.h"

namespace hone::cli {
namespace {

// The config.json of a model, or of the model behind an adapter, a run or a checkpoint.
Json model_keys(const std::string& source, int links_left = 4) {
  const fs::path folder = hub::fetch(source, hub::Need::kConfig);
  if (fs::exists(folder / "config.json")) return read_json_object(folder / "config.json");
  Json next;
  if (fs::exists(folder / "adapter_config.json")) {
    next = read_json_object(folder / "adapter_config.json")["base_model_name_or_path"];
  } else {
    const hub::RunLayout run{hub::is_checkpoint(folder) ? folder / "../.." : folder};
    if (fs::is_directory(run.final_model())) next = run.final_model().string();
  }
  if (!next.is_string() || links_left == 0) return Json::object();
  return model_keys(next.get<std::string>(), links_left - 1);
}

data::ModelLimits model_limits(const config::Model& model) {
  Json keys = model.source ? model_keys(*model.source) : Json::object();
  if (keys.contains("text_config")) keys = Json(keys["text_config"]);
  if (model.architecture) keys.update(parse_json(model.architecture->text, "model.architecture"));
  const auto count = [&](const char* key) {
    return keys[key].is_number_integer() ? keys[key].get<int64_t>() : 0;
  };
  const int64_t positions = count("max_position_embeddings");
  return {count("vocab_size"), positions > 0 ? positions : count("n_positions")};
}

struct Preview {
  const text::Tokenizer* tokenizer;
  int64_t rows;

  std::string label_of(const data::Example& row) const {
    if (tokenizer != nullptr && !tokenizer->prompting().labels.empty())
      return tokenizer->prompting().labels.at(row.label);
    return row.label == 1 ? "true" : "false";
  }

  Json to_json(const data::Dataset& dataset) const {
    const data::Stats& stats = dataset.stats();
    const data::Lengths lengths = data::typical_lengths(dataset);
    Json examples = Json::array();
    for (int64_t i = 0; i < std::min(rows, dataset.size()); ++i) {
      const data::Example row = dataset.example(i);
      examples.push_back({{"input_ids", row.tokens},
                          {"labels", row.labels},
                          {"borders", row.borders},
                          {"text", data::render(row, tokenizer)}});
      if (row.label != data::kUnscored) examples.back()["label"] = label_of(row);
      if (row.margin != 0) examples.back()["margin"] = row.margin;
    }
    return {{"rows", stats.rows},
            {"tokens", stats.tokens},
            {"scored", stats.scored},
            {"cut", stats.cut},
            {"dropped", stats.dropped},
            {"shortest", stats.shortest},
            {"median", lengths.median},
            {"percentile_95", lengths.percentile_95},
            {"longest", stats.longest},
            {"fingerprint", dataset.fingerprint()},
            {"examples", std::move(examples)}};
  }

  void print_rows(std::string_view name, const data::Dataset& dataset) const {
    const bool colour =
        isatty(STDOUT_FILENO) == 1 && !environment("NO_COLOR") && environment("TERM") != "dumb";
    for (int64_t i = 0; i < std::min(rows, dataset.size()); ++i) {
      const data::Example row = dataset.example(i);
      fmt::print("--- {} row {}: {} tokens, {} ⟦scored⟧{}{}\n{}\n\n", name, i + 1, row.size(),
                 row.scored_count(),
                 row.label == data::kUnscored ? "" : ", label " + dump_json(label_of(row)),
                 row.margin == 0 ? "" : fmt::format(", margin {}", row.margin),
                 data::render(row, tokenizer, colour));
    }
  }
};

void print_counts(std::string_view name, const data::Dataset& dataset, int64_t max_length) {
  const data::Stats& stats = dataset.stats();
  const data::Lengths lengths = data::typical_lengths(dataset);
  fmt::print("{}: {}\n  lengths: shortest {}, median {}, 95% up to {}, longest {}, limit {}\n",
             name, data::summarize(stats), stats.shortest, lengths.median, lengths.percentile_95,
             stats.longest, max_length);
}

}  // namespace

void hone_data(const DataArguments& arguments) {
  const config::Config config = dialects::load(arguments.config.file, arguments.config.overrides);
  data::ModelLimits limits = model_limits(config.model);
  data::resolve_max_length(config, limits);  // It refuses a bad one before any download.
  const std::optional<text::Tokenizer> tokenizer = data::load_tokenizer(config);
  if (limits.vocab_size > 0 && !config.tokenizer.special_tokens.empty()) {
    limits.vocab_size = std::max<int64_t>(limits.vocab_size, tokenizer.value().vocab_size());
  }
  const Preview preview{tokenizer ? &*tokenizer : nullptr, arguments.rows};
  const data::Settings settings = data::make_settings(config, preview.tokenizer, limits);
  const auto threads = static_cast<int>(config.train.threads.value_or(usable_cores()));
  const auto [train, stream, eval] = data::read_splits(config, preview.tokenizer, limits, threads);
  // Rows that are filled show their length; any other may be as long as the model allows.
  const bool is_filled = settings.pack || limits.max_positions == 0;
  const int64_t max_length = is_filled && train.stats().longest <= settings.max_length
                                 ? settings.max_length
                                 : settings.longest_whole_row();

  if (arguments.json) {
    Json result = {
        {"max_length", max_length}, {"train", preview.to_json(train)}, {"eval", Json::object()}};
    for (const auto& [name, dataset] : eval) result["eval"][name] = preview.to_json(dataset);
    fmt::print("{}\n", dump_json(result));
  } else {
    preview.print_rows("train", train);
    for (const auto& [name, dataset] : eval) preview.print_rows(name, dataset);
    print_counts("train", train, max_length);
    for (const auto& [name, dataset] : eval) print_counts(name, dataset, max_length);
  }
  if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
}

}  // namespace hone::cli
