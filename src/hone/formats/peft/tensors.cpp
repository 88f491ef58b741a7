#include <c10/util/accumulate.h>

#include <algorithm>
#include <set>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/formats/peft/folding.h"
#include "hone/model/adaptation.h"
#include "hone/model/deferred.h"
#include "hone/model/image_encoder.h"
#include "hone/model/lora.h"
#include "hone/model/lora_modules.h"
#include "hone/model/token_rows.h"
#include "hone/ops/host_tensors.h"

// Finds the place in the model of each of an adapter's tensors.
namespace hone::formats::peft {
namespace {

constexpr int64_t kLargestVocabulary = 1 << 24;

bool is_id_list(const Json& ids) {
  const auto is_id = [](const Json& id) {
    return id.is_number_integer() && id >= 0 && id < kLargestVocabulary;
  };
  return ids.is_array() && !ids.empty() && std::ranges::all_of(ids, is_id) &&
         std::set<Json>(ids.begin(), ids.end()).size() == ids.size();
}

// The embedding or the head.
struct TokenTable {
  std::string name;
  std::vector<int32_t> ids;  // Of its trained rows.

  std::string weight() const { return name + ".weight"; }
};

class Attacher {
 public:
  Attacher(model::Decoder& decoder, const AdapterConfig& adapter, NamedTensors tensors,
           const std::string& origin)
      : decoder_(decoder),
        architecture_(decoder.architecture()),
        adapter_(adapter),
        sizes_(adapter.lora, architecture_, origin + ": "),
        tensors_(std::move(tensors)),
        origin_(origin),
        tokens_{architecture_.names.body + architecture_.names.tokens},
        head_{architecture_.names.head} {}

  // Whether the base is as it was.
  bool run() {
    if (tensors_.empty()) throw InputError("{}: holds no adapter; save it again", origin_);
    read_trained_ids();
    const std::vector<std::string> copies = list_copies();
    resize_vocabulary(copies);
    replace_tables(copies);
    replace_others(copies);
    add_trained_rows();
    for (const model::NamedTable& table : decoder_.tables()) adapt_table(table);
    for (const model::NamedLinear& linear : decoder_.adaptable_linears()) adapt_linear(linear);
    refuse_quantized_copies(decoder_, origin_);
    if (!architecture_.whole_config.is_null()) adapt_image_encoder();
    if (!tensors_.empty()) {
      throw InputError("{}: {} belongs to no layer of the base model; check the adapter's base",
                       origin_, tensors_.begin()->first);
    }
    return !has_folded_;
  }

 private:
  Tensor take(const std::string& name, at::IntArrayRef shape) {
    const auto entry = tensors_.extract(name);
    if (entry.empty()) throw InputError("{}: {} is missing; save the adapter again", origin_, name);
    if (entry.mapped().sizes() != shape) {
      throw InputError("{}: {} has the shape {}, not {}; check the adapter's rank and base model",
                       origin_, name, entry.mapped().sizes().vec(), shape.vec());
    }
    if (!entry.mapped().is_floating_point())
      throw InputError("{}: {} holds integers; save the adapter again", origin_, name);
    return entry.mapped();
  }

  Tensor take_floats(const std::string& name, at::IntArrayRef shape) {
    return take(name, shape).to(decoder_.tokens.weight.device(), at::kFloat);
  }

  // For a weight of [out, in]. Nothing if the module has no adapter.
  std::optional<LowRank> take_low_rank(const std::string& module, bool is_table, int64_t out,
                                       int64_t in) {
    const std::string a = module + (is_table ? model::kEmbeddingASuffix : ".lora_A.weight");
    const std::string b = module + (is_table ? model::kEmbeddingBSuffix : ".lora_B.weight");
    if (!tensors_.contains(a) && !tensors_.contains(b)) return std::nullopt;
    const int64_t rank = sizes_.rank(module);
    LowRank low_rank{.a = take_floats(a, {rank, in}),
                     .b = take_floats(b, {out, rank}),
                     .scale = sizes_.scale(module)};
    if (adapter_.lora.dora)
      low_rank.magnitude = take_floats(module + model::kMagnitudeSuffix, {out});
    if (const std::string bias = module + ".lora_B.bias"; tensors_.contains(bias))
      low_rank.bias = take_floats(bias, {out}).mul(low_rank.scale);
    return low_rank;
  }

  void read_trained_ids() {
    const auto read = [&](TokenTable& table, const Json& ids) {
      if (!is_id_list(ids)) {
        throw InputError(
            "{}: the rows of {} do not fit trainable_token_indices; save the adapter again",
            origin_, table.name);
      }
      table.ids = ids.get<std::vector<int32_t>>();
    };
    if (adapter_.trained_ids.is_object()) {
      for (const auto& [module, ids] : adapter_.trained_ids.items())
        read(module.ends_with(head_.name) ? head_ : tokens_, ids);
    } else if (!adapter_.trained_ids.is_null()) {
      read(tokens_, adapter_.trained_ids);
    }
    shares_rows_ = architecture_.tied_head && !tokens_.ids.empty();
    if (!shares_rows_) return;
    // A tied head has the embedding's rows, which peft may store once more.
    head_.ids = tokens_.ids;
    tensors_.erase(head_.name + model::kRowsSuffix);
  }

  std::vector<std::string> list_copies() {
    config::Names endings = adapter_.lora.modules_to_save;
    if (head_.name == model::kScoreHead && tensors_.contains(head_.weight()))
      endings.push_back(head_.name);
    const std::vector<std::string> needed = parameters_to_save(decoder_, endings);
    std::vector<std::string> copies =
        parameters_to_save(decoder_, endings, model::Ending::kAnyLetters);
    std::erase_if(copies, [&](const std::string& name) {
      return !tensors_.contains(name) && std::ranges::count(needed, name) == 0;
    });
    const auto has = [&](const TokenTable& table) {
      return std::ranges::count(copies, table.weight()) > 0;
    };
    if (adapter_.ties_copies && architecture_.tied_head && has(tokens_) && !has(head_)) {
      copies.push_back(head_.weight());
      if (tensors_.contains(tokens_.weight()))
        tensors_.try_emplace(head_.weight(), tensors_[tokens_.weight()]);
    }
    return copies;
  }

  // As the adapter's tensors show it, or 0.
  int64_t stored_vocabulary() const {
    for (const auto& [name, dim] : {std::pair{tokens_.weight(), 0},
                                    {head_.weight(), 0},
                                    {tokens_.name + model::kEmbeddingASuffix, 1},
                                    {head_.name + ".lora_B.weight", 0}}) {
      const auto entry = tensors_.find(name);
      if (name.starts_with(model::kScoreHead)) continue;
      if (entry != tensors_.end() && entry->second.dim() == 2 && entry->second.numel() > 0)
        return std::min(entry->second.size(dim), kLargestVocabulary);
    }
    return 0;
  }

  void resize_vocabulary(const std::vector<std::string>& copies) {
    const int64_t old_size = architecture_.vocab_size;
    int64_t for_rows = 0;
    for (const TokenTable* table : {&tokens_, &head_}) {
      if (!table->ids.empty())
        for_rows = std::max<int64_t>(for_rows, std::ranges::max(table->ids) + 1);
    }
    const int64_t stored = stored_vocabulary();
    const int64_t size = std::max(for_rows, stored > 0 ? stored : old_size);
    decoder_.resize_vocabulary(size);
    if (size == std::max(for_rows, old_size)) return;
    const auto is_copy = [&](const TokenTable& table) {
      return std::ranges::count(copies, table.weight()) > 0;
    };
    has_folded_ |= !is_copy(tokens_) && !is_copy(head_);  // Or else a copy keeps the size.
    // Rows that the adapter does not hold start as resize_token_embeddings() starts them.
    for (const auto& [table, values] : {std::pair{&tokens_, decoder_.tokens.weight},
                                        {&head_, decoder_.head.projection.weight.values}}) {
      if (table->name == model::kScoreHead) continue;
      if (size < old_size || tensors_.contains(table->weight()) || !table->ids.empty()) continue;
      model::start_at_mean(values, old_size);
      has_folded_ = true;
    }
  }

  // peft stores the embedding and the head beside an adapter on either, changed or not.
  void replace_tables(const std::vector<std::string>& copies) {
    const auto changed = [&](const TokenTable& table, const Tensor& base) {
      if (!tensors_.contains(table.weight()) || std::ranges::count(copies, table.weight()) > 0)
        return Tensor();
      const Tensor stored = take(table.weight(), base.sizes());
      if (base.is_meta()) return Tensor();
      const Tensor differs =
          stored.ne(base).any(1).index_fill(0, ops::index_tensor(table.ids), false);
      return differs.any().item<bool>() ? stored : Tensor();
    };
    const Tensor tokens = changed(tokens_, decoder_.tokens.weight);
    const Tensor head = changed(head_, decoder_.head.projection.weight.values);
    if (tokens.defined() && head.defined() && tokens.ne(head).any().item<bool>())
      decoder_.untie_head();
    if (head.defined()) fold(architecture_.tied_head ? tokens_.weight() : head_.weight(), head);
    if (tokens.defined()) fold(tokens_.weight(), tokens);
  }

  // Those of modules_to_save, and trained biases.
  void replace_others(const std::vector<std::string>& copies) {
    std::map<std::string, std::vector<int64_t>> shapes = {
        {head_.weight(), decoder_.head.projection.weight.values.sizes().vec()}};
    for (const model::Parameter& parameter : decoder_.parameters()) {
      shapes[parameter.name] = parameter.value.sizes().vec();
      if (parameter.role == model::Role::kBias && tensors_.contains(parameter.name) &&
          std::ranges::count(copies, parameter.name) == 0) {
        fold(parameter.name, take(parameter.name, parameter.value.sizes()));
      }
    }
    for (const std::string& name : copies)
      replace_by_copy(decoder_, name, take(name, shapes.at(name)));
  }

  void fold(const std::string& parameter, const Tensor& value) {
    decoder_.replace(parameter, value);
    has_folded_ = true;
  }

  void add_trained_rows() {
    const auto take_rows = [&](const TokenTable& table) -> std::optional<ops::TrainedRows> {
      if (table.ids.empty()) return std::nullopt;
      return ops::TrainedRows{ops::index_tensor(table.ids),
                              take_floats(table.name + model::kRowsSuffix,
                                          {std::ssize(table.ids), architecture_.hidden_size})};
    };
    const auto tokens = take_rows(tokens_);
    if (shares_rows_) {
      set_trained_rows(decoder_, tokens, tokens);
      return;
    }
    if (!head_.ids.empty() && architecture_.tied_head) {
      decoder_.untie_head();
      has_folded_ = true;
    }
    set_trained_rows(decoder_, tokens, take_rows(head_));
  }

  void adapt_table(const model::NamedTable& named) {
    ops::Embedding& table = *named.table;
    const auto low_rank =
        take_low_rank(named.name, /*is_table=*/true, table.weight.size(1), table.weight.size(0));
    if (!low_rank) return;
    if (!adapter_.lora.dora) {
      table.adapter = {low_rank->a, low_rank->b, low_rank->scale};
      return;
    }
    if (named.name == tokens_.name) decoder_.untie_head();
    fold(named.name + ".weight", folded(table.weight.t(), *low_rank).t().contiguous());
  }

  void adapt_linear(const model::NamedLinear& named) {
    ops::Linear& layer = *named.layer;
    auto low_rank = take_low_rank(named.name, /*is_table=*/false, layer.outputs(), layer.inputs());
    if (!low_rank) return;
    const bool is_head = &layer == &decoder_.head.projection;
    if (low_rank->bias.defined()) {
      layer.bias = layer.bias.defined() ? layer.bias.add(low_rank->bias) : low_rank->bias;
      has_folded_ = true;
    }
    // What was left of the head's weight is stored with the adapter.
    if (adapter_.subtracted != Subtracted::kNothing && !is_head) {
      low_rank = with_subtraction(*low_rank, filled(decoder_, named.name, layer).weight.out_by_in(),
                                  adapter_.subtracted);
      has_folded_ = true;
    }
    if (is_head && adapter_.lora.dora) {
      decoder_.untie_head();
      fold(head_.weight(), folded(layer.weight.values, *low_rank));
      return;
    }
    layer.adapter = {low_rank->a, low_rank->b, low_rank->scale};
    if (!adapter_.lora.dora) return;
    layer.adapter->magnitude = ops::initial_magnitude(layer.weight);
    layer.adapter->magnitude->lengths = low_rank->magnitude;
  }

  // hone does not run the encoder, so what the adapter changes there waits for an export.
  void adapt_image_encoder() {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : tensors_) {
      if (model::is_of_image_encoder(architecture_, name)) names.push_back(name);
    }
    if (names.empty()) return;
    has_folded_ = true;
    if (!decoder_.has_storage()) {
      for (const std::string& name : names) tensors_.erase(name);
      return;
    }
    log::info(
        "{} also changes the image encoder, which hone does not run; an export in the hf "
        "format keeps those changes",
        origin_);
    model::LazyTensors encoder = decoder_.image_encoder;
    std::map<std::string, model::LazyTensor*> by_key;
    for (auto& [name, weight] : encoder) by_key[model::encoder_key(name)] = &weight;
    for (const std::string& name : names) {
      const auto entry = by_key.find(model::encoder_key(name));
      if (entry != by_key.end())
        *entry->second = model::LazyTensor::of(take(name, entry->second->shape));
    }
    for (const std::string& name : names) {
      const bool is_table = name.ends_with(model::kEmbeddingASuffix);
      if (!is_table && !name.ends_with(".lora_A.weight")) continue;
      const std::string module = name.substr(0, name.rfind(".lora_"));
      const auto weight = by_key.find(model::encoder_key(module) + ".weight");
      if (weight == by_key.end() || weight->second->shape.size() < 2) continue;
      const Tensor bias = fold_lazily(module, is_table, *weight->second);
      if (!bias.defined()) continue;
      const auto own = by_key.find(model::encoder_key(module) + ".bias");
      if (own == by_key.end())
        throw InputError("{}: {} has no bias for lora_bias to join; check the adapter's base",
                         origin_, module);
      *own->second = model::LazyTensor::of(own->second->make().add(bias));
    }
    decoder_.image_encoder = std::move(encoder);
  }

  // Returns what lora_bias adds to the module's bias, if anything.
  Tensor fold_lazily(const std::string& module, bool is_table, model::LazyTensor& weight) {
    // A convolution is a matrix with more dimensions for its inputs.
    for (const char* part : {".lora_A.weight", ".lora_B.weight", model::kMagnitudeSuffix}) {
      const auto entry = tensors_.find(module + part);
      if (entry == tensors_.end() || entry->second.dim() < 3) continue;
      entry->second =
          entry->second.flatten(entry->first.ends_with(model::kMagnitudeSuffix) ? 0 : 1);
    }
    const int64_t rows = weight.shape[0];
    const int64_t cols = c10::multiply_integers(weight.shape.begin() + 1, weight.shape.end());
    const LowRank low_rank =
        take_low_rank(module, is_table, is_table ? cols : rows, is_table ? rows : cols).value();
    weight.make = [make = weight.make, low_rank, is_table, kind = adapter_.subtracted] {
      const Tensor base = make();
      if (is_table) return folded(base.t(), low_rank).t().contiguous();
      const Tensor matrix = base.flatten(1);
      return folded(matrix, with_subtraction(low_rank, matrix, kind)).view(base.sizes());
    };
    weight.type = at::kFloat;
    return low_rank.bias;
  }

  model::Decoder& decoder_;
  const model::Architecture& architecture_;
  const AdapterConfig& adapter_;
  const model::LoraSizes sizes_;
  NamedTensors tensors_;  // Those that have no place yet.
  const std::string& origin_;
  TokenTable tokens_, head_;
  bool shares_rows_ = false;
  bool has_folded_ = false;
};

// The base of a classifier's adapter is a language model, whose head it replaces.
void make_room_for_scores(model::Decoder& decoder, const AdapterConfig& adapter,
                          const NamedTensors& tensors, const std::string& origin) {
  const auto head = tensors.find(fmt::format("{}.weight", model::kScoreHead));
  if (head == tensors.end() || head->second.dim() != 2 || head->second.numel() == 0) return;
  const Json stated = adapter.labels.is_null() ? Json::object() : adapter.labels;
  const Json names = stated.value("labels", Json(decoder.architecture().labels));
  const Json padding = stated.value("pad_token_id", Json());
  if (!names.is_array() || !std::ranges::all_of(names, &Json::is_string) ||
      !(padding.is_null() || padding.is_number_integer()))
    throw InputError("{}: its {} is damaged; save the adapter again", origin, kLabelsFile);
  std::vector<std::string> labels(head->second.size(0));
  for (size_t i = 0; i < labels.size(); ++i)
    labels[i] =
        names.size() == labels.size() ? names[i].get<std::string>() : fmt::format("LABEL_{}", i);
  decoder.make_classifier(labels,
                          padding.is_null() ? std::nullopt : std::optional<int64_t>(padding));
}

}  // namespace

bool attach(model::Model& model, const AdapterConfig& adapter, NamedTensors tensors,
            const std::string& origin) {
  make_room_for_scores(model.decoder, adapter, tensors, origin);
  const bool keeps_base = Attacher(model.decoder, adapter, std::move(tensors), origin).run();
  configure_adapters(model, adapter.lora);
  return keeps_base;
}

}  // namespace hone::formats::peft
