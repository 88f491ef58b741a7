#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hone/config/config.h"
#include "hone/data/dataset.h"
#include "hone/text/tokenizer.h"

// From a config to its datasets.
namespace hone::data {

struct ModelLimits {
  int64_t vocab_size = 0;
  int64_t max_positions = 0;  // 0: the model states none.
};

struct NamedDataset {
  std::string name;
  Dataset dataset;
};

struct Splits {
  Dataset train;
  std::vector<NamedDataset> eval;
};

// The tokenizer that tokenizer.source names, else the model's, if there is one.
std::optional<text::Tokenizer> load_tokenizer(const config::Config& config);

// data.max_length as a number.
int64_t resolve_max_length(const config::Config& config, ModelLimits limits);

// Tokenises what the cache lacks, and logs each set's counts. `tokenizer` may be null.
Splits load_splits(const config::Config& config, const text::Tokenizer* tokenizer,
                   ModelLimits limits, int threads);

// Reads the training data only if data.eval_fraction holds out a part of it.
std::vector<NamedDataset> load_eval_sets(const config::Config& config,
                                         const text::Tokenizer* tokenizer, ModelLimits limits,
                                         int threads);

}  // namespace hone::data
