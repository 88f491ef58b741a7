#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "hone/config/model.h"
#include "hone/model/architecture.h"
#include "hone/model/blocks/layer.h"
#include "hone/model/lazy_tensor.h"
#include "hone/model/parameter.h"
#include "hone/ops/batch.h"
#include "hone/ops/head.h"

namespace hone::model {

// What peft appends to a module's name.
inline constexpr const char* kMagnitudeSuffix = ".lora_magnitude_vector";
inline constexpr const char* kEmbeddingASuffix = ".lora_embedding_A";
inline constexpr const char* kEmbeddingBSuffix = ".lora_embedding_B";
inline constexpr const char* kRowsSuffix = ".token_adapter.trainable_tokens_delta";

struct NamedLinear {
  std::string name;
  ops::Linear* layer;
};

struct NamedTable {
  std::string name;
  ops::Embedding* table;
};

// Which matrices are in 4 or 8 bits; quantization.h keeps it.
struct Quantization {
  std::optional<config::Quantize> requested;
  std::set<std::string> stored;  // Weights that their file has quantised, by name.

  bool is_none() const { return !requested && stored.empty(); }
};

// The modules that are trained whole beside adapters; adaptation.h keeps it.
struct Copies {
  NamedTensors originals;
  bool have_untied_head = false;
};

class Sharding;

// Every family's transformer: its modules, their names, and the forward pass that training and
// generation share. A copy shares its tensors.
class Decoder {
 public:
  // With `quantize`, each layer's matrix is quantised as soon as it arrives.
  Decoder(Architecture architecture, const WeightSource& weights,
          const std::optional<config::Quantize>& quantize = {});

  const Architecture& architecture() const { return architecture_; }
  // False if it has only the shapes of its tensors.
  bool has_storage() const { return !tokens.weight.is_meta(); }

  // [predictions, hidden]: the normalised and scaled output at each of the batch's scored tokens,
  // to which the head applies.
  Tensor forward(const ops::Context& context, const ops::Batch& batch,
                 const ForwardOptions& options = {}) const;

  // In the order of the forward pass; a tied head is not listed again. Once the decoder is sharded,
  // they are this rank's pieces.
  std::vector<Parameter> parameters() const;
  std::vector<Parameter> trained_parameters() const;
  Tensors tensors_of_layer(size_t layer) const;
  // For each parameter that only some tokens pass through, their share.
  std::map<std::string, double> usage() const;
  // Where each parameter is kept, to replace it.
  std::map<std::string, Tensor*> slots();

  Modules modules(size_t layer);
  // Those between the tables and the first layer.
  Modules input_modules();
  // Without the routers. The head's comes last.
  std::vector<NamedLinear> linears();
  // The routers, and then those.
  std::vector<NamedLinear> adaptable_linears();
  // The embedding, and then any learned positions.
  std::vector<NamedTable> tables();

  // Gives a parameter other values. The embedding's are also a tied head's.
  void replace(const std::string& name, const Tensor& value);
  void tie_head();
  // Lets a tied head change without the embedding.
  void untie_head();
  // Puts a head with a row for each label in place of its own. Rows start at zero, unless it has
  // all these labels already. A text is scored at its last token that is not `padding`.
  void make_classifier(const std::vector<std::string>& labels, std::optional<int64_t> padding);
  // Cuts rows off the embedding and the head, or adds rows of zeros.
  void resize_vocabulary(int64_t size);

  ops::Embedding tokens;
  ops::Embedding positions;  // Without a weight unless positions are learned.
  ops::Norm embedding_norm;
  std::optional<LayerInputs> layer_inputs;
  std::vector<Layer> layers;
  ops::Norm final_norm;
  ops::Head head;

  Quantization quantization;
  Copies copies;
  std::shared_ptr<const LazyTensors> deferred;  // See deferred.h.
  std::shared_ptr<Sharding> sharding;           // See sharding.h.
  // Of a model that also sees images: the weights of that part, which hone only saves again.
  LazyTensors image_encoder;

 private:
  std::vector<NamedLinear> linears_with(Role role);

  Architecture architecture_;
};

}  // namespace hone::model
