#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hone/config/config.h"
#include "hone/data/dataset.h"
#include "hone/data/settings.h"
#include "hone/data/tokenizers.h"

// From a config to its datasets.
namespace hone::data {

// The size of `synthetic` training data under train.steps, which no run comes to the end of.
inline constexpr int64_t kEndlessRows = int64_t{1} << 36;

struct NamedDataset {
  std::string name;
  Dataset dataset;
};

class Stream;

struct Splits {
  Dataset train;
  std::shared_ptr<Stream> stream;  // In place of `train`, if that is streamed.
  std::vector<NamedDataset> eval;
};

// "7,473 rows, 1,204,113 tokens, 760,220 scored, 3 cut"
std::string summarize(const Stats& stats);

// Tokenises what the cache lacks. `tokenizer` may be null. Of a stream, `train` has the first
// files.
Splits read_splits(const config::Config& config, const text::Tokenizer* tokenizer,
                   ModelLimits limits, int threads);

// For training: it logs each set's counts, and reads nothing of a stream.
Splits load_splits(const config::Config& config, const text::Tokenizer* tokenizer,
                   ModelLimits limits, int threads);

// Reads the training data only if data.eval_fraction holds out a part of it.
Splits load_eval_sets(const config::Config& config, const text::Tokenizer* tokenizer,
                      ModelLimits limits, int threads);

// The same sets, with Settings::keeps_rows.
std::vector<NamedDataset> load_eval_rows(const config::Config& config,
                                         const text::Tokenizer* tokenizer, ModelLimits limits,
                                         int threads);

}  // namespace hone::data
