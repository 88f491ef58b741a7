#pragma once

#include <string>
#include <vector>

#include "hone/data/combine.h"
#include "hone/data/dataset.h"
#include "hone/data/settings.h"
#include "hone/data/store.h"

namespace hone::data {

// What a file's name, a folder or a glob stands for.
struct Files {
  std::string name;
  std::vector<fs::path> paths;
};

// They tell the user which columns were read, and what was cut and dropped.
void report_columns(std::span<const fs::path> files, const ColumnUse& use,
                    const Settings& settings);
void report_losses(std::span<const fs::path> files, const Stored& stored, const Settings& settings);

// It reports both. A source with nothing to score is an InputError.
Dataset load_source(const Files& source, const Settings& settings, int threads);

// The same. Where a document may lie in several rows or share one, it holds out that fraction of
// the documents before they become rows. Otherwise it holds out nothing: choosing rows will do.
HoldOut load_holding_out(const Files& source, const Settings& settings, int threads,
                         double fraction, const Random& random);

}  // namespace hone::data
