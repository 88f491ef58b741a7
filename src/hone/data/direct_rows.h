#pragma once

#include <memory>

#include "hone/base/random.h"
#include "hone/data/dataset.h"
#include "hone/data/settings.h"

// Rows that need neither tokenising nor the cache.
namespace hone::data {

class TokenFile;

// Full rows of uniformly random ids.
Dataset synthetic_rows(int64_t rows, int64_t length, int64_t vocab_size, Random random,
                       int64_t first_id = 0);

// A flat token file, read in place in rows of max_length. With a tokenizer, each EOS ends a
// document.
Dataset flat_rows(std::unique_ptr<TokenFile> file, const Settings& settings);

}  // namespace hone::data
