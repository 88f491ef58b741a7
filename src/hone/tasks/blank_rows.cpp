#include "hone/tasks/blank_rows.h"

#include "hone/base/json.h"
#include "hone/base/log.h"
#include "hone/model/token_rows.h"

namespace hone::tasks {

Tensors BlankRowWatch::probe(const train::ModelRunner& runner, const ops::Batch& batch) {
  const ops::Embedding& table = runner.decoder().tokens;
  if (table.weight.requires_grad() || table.adapter) return {};
  const at::NoGradGuard no_graph;
  return {ops::look_up(runner.context, table, batch.tokens).eq(0).all(1)};
}

void BlankRowWatch::warn(const model::Decoder& decoder, const train::StepResults& results) {
  for (const auto& [batch, kept] : results.micro_batches) {
    for (size_t i = 0; !kept.empty() && i < batch.tokens.size(); ++i) {
      const int32_t id = batch.tokens[i];
      // transformers starts the padding row at zero on purpose.
      if (kept[0][i] == 0 || id == data::kPadding || id == decoder.architecture().padding_id)
        continue;
      if (!named_.insert(id).second ||
          std::ranges::count(model::trained_ids(decoder.tokens.rows), id) > 0)
        continue;
      log::warn(
          "the data uses token {} {}, whose embedding is all zeros and is not trained; use a "
          "model that knows it, or train every weight",
          id, tokenizer_ != nullptr ? dump_json(tokenizer_->token_text(id)) : "");
    }
  }
}

}  // namespace hone::tasks
