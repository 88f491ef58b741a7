#include "hone/tasks/reference.h"

#include "hone/base/hash.h"
#include "hone/formats/initial.h"
#include "hone/model/adaptation.h"
#include "hone/model/deferred.h"
#include "hone/model/quantization.h"
#include "hone/model/sharding.h"
#include "hone/train/callback.h"

namespace hone::tasks {

namespace {

// Whether the policy without its adapters may be another model than the run began with.
bool starts_adapted(const config::Config& config) {
  return config.model.weights || !config.tokenizer.special_tokens.empty() ||
         !config.model.lora->modules_to_save.empty() ||
         (config.model.source &&
          formats::load(*config.model.source, formats::Content::kShapes).lora);
}

class KeepsReference final : public train::Observer {
 public:
  explicit KeepsReference(Reference& reference) : reference_(reference) {}

  void load(const train::CallbackState& state) override { reference_.load(state.values); }
  void on_start(train::Run& run) override { reference_.of(run.model.decoder); }

  train::CallbackState save() override {
    train::CallbackState state;
    reference_.save(state.values);
    return state;
  }

 private:
  Reference& reference_;
};

}  // namespace

std::unique_ptr<train::Callback> Reference::make_keeper() {
  return std::make_unique<KeepsReference>(*this);
}

const model::Decoder& Reference::of(const model::Decoder& policy) {
  if (!decoder_) decoder_ = make(policy);
  return *decoder_;
}

model::Decoder Reference::make(const model::Decoder& policy) {
  const bool shares = setup_.config.model.lora.has_value();
  if (shares && !starts_adapted(setup_.config)) return without_adapters(policy);

  model::Decoder start =
      formats::initial_model(setup_.config, setup_.tokenizer, setup_.content()).decoder;
  setup_.place(start);
  Hasher hasher;
  for (const model::Parameter& parameter : start.parameters()) {
    if (shares && !is_adaptation(start, parameter)) continue;
    const Tensor value = whole_tensor(start, parameter).make();
    hasher.add({static_cast<const char*>(value.const_data_ptr()), value.nbytes()});
  }
  if (!checksum_.empty() && checksum_ != hasher.hex()) {
    throw InputError(
        "model.source: the run's reference model has changed since it began; put the old weights "
        "back");
  }
  checksum_ = hasher.hex();
  // Sharded tensors and experts are reached only with the rest of their own decoder.
  if (!shares || (policy.sharding && policy.sharding->shares_passes())) return start;
  return with_adapters_of(policy, std::move(start));
}

void Reference::save(Json& state) const {
  if (!checksum_.empty()) state["reference_checksum"] = checksum_;
}

void Reference::load(const Json& state) { checksum_ = state.value("reference_checksum", ""); }

int64_t Reference::memory(const model::Model& policy) {
  if (policy.lora) return 0;
  int64_t bytes = 0;
  for (const Tensor& weight : base_storage(policy.decoder)) bytes += weight.nbytes();
  return bytes;
}

}  // namespace hone::tasks
