// logits MODEL ROWS OUT: writes the logits of a JSON list of rows of ids, computed as one batch.

#include <cstdio>

#include "hone/backends/runtime.h"
#include "hone/formats/load.h"
#include "hone/formats/safetensors.h"
#include "hone/ops/backend.h"

int main(int argc, char** argv) try {
  using namespace hone;
  if (argc != 4) return 2;
  backends::start_runtime(2);
  data::Batch batch;
  for (const Json& row : parse_json(argv[2], "ROWS")) {
    batch.segments.push_back(
        {static_cast<int32_t>(batch.size()), static_cast<int32_t>(row.size())});
    for (int32_t position = 0; position < std::ssize(row); ++position) {
      batch.scored.push_back(static_cast<int32_t>(batch.size()));
      batch.tokens.push_back(row[position]);
      batch.positions.push_back(position);
    }
  }
  const model::Decoder decoder = formats::load(argv[1]).decoder;
  const Tensor logits = ops::logits({}, decoder.forward({}, {ops::host(), batch}), decoder.head);
  formats::write_safetensors(argv[3], {{"logits", logits}});
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
