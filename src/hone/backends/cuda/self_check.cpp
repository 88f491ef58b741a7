#include "hone/backends/cuda/self_check.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <deque>

#include "hone/backends/cuda/copies.h"
#include "hone/base/error.h"
#include "hone/base/random.h"
#include "hone/ops/autograd.h"
#include "hone/ops/host_tensors.h"
#include "hone/ops/update.h"

namespace hone::backends::cuda {
namespace {

using ops::Activation;
using ops::NormKind;
using ops::Precision;
using ops::Quantization;

constexpr int64_t kRows = 37;

// Gives the same inputs on any device, and collects outputs and gradients.
class Trial {
 public:
  // Rows are longer than one turn of a block's threads. In fp32 they cannot be taken in packs.
  Trial(const ops::Backend& backend, Precision precision)
      : context{precision, &backend}, width(precision == Precision::kFloat32 ? 300 : 2176) {}

  Tensor fixed(at::IntArrayRef sizes, double scale = 1) {
    const Tensor values = ops::new_floats(sizes);
    const Random random(++draws_);
    float* data = ops::floats_of(values);
    for (int64_t i = 0; i < values.numel(); ++i)
      data[i] = static_cast<float>(scale * (2 * random.uniform(i) - 1));
    return placed(values);
  }
  Tensor leaf(at::IntArrayRef sizes, double scale = 1) {
    return leaves_.emplace_back(fixed(sizes, scale).requires_grad_());
  }
  // As a product would give it.
  Tensor activation(at::IntArrayRef sizes, double scale = 1) {
    const Tensor rounded = leaf(sizes, scale).to(context.activation_type());
    return rounded.is_cpu() ? rounded.to(at::kFloat) : rounded;
  }
  Tensor placed(const Tensor& values) const { return context.backend->upload(values); }

  void draw_noise(int64_t rows) {
    std::vector<uint64_t> keys(rows);
    for (int64_t row = 0; row < rows; ++row) keys[row] = Random(1).bits(row);
    context.noise = placed(ops::key_tensor(keys));
  }

  void keep(const Tensor& output) {
    results.push_back(output.detach().cpu().to(at::kFloat));
    if (!output.requires_grad()) return;
    output.mul(fixed(output.sizes())).sum().backward();
    for (const Tensor& leaf : std::exchange(leaves_, {})) keep(ops::gradient_of(leaf));
  }

  ops::Context context;
  int64_t width;
  Tensors results;

 private:
  uint64_t draws_ = 0;
  Tensors leaves_;
};

void try_copy(Trial& t) {
  const Tensors inputs = {t.fixed({kRows, t.width}), t.fixed({kRows, t.width})};
  const Tensor out = inputs[0].new_empty({kRows, 2 * t.width}, t.context.activation_type());
  const Tensors halves = out.chunk(2, 1);
  if (const auto* cuda = dynamic_cast<const Cuda*>(t.context.backend)) {
    Copies copies(*cuda);
    copies.add(halves[0], inputs[0], 3, inputs[1]);
    copies.add(halves[1], {});
    copies.launch();
  } else {
    out.zero_();
    halves[0].copy_(inputs[1].add(inputs[0], 3));
  }
  t.keep(out);
}

void try_norm(Trial& t) {
  for (const NormKind kind : {NormKind::kRms, NormKind::kLayer}) {
    const Tensor x = t.leaf({kRows, t.width});
    t.keep(ops::norm(
        t.context, x,
        {kind, 1e-5, t.leaf({t.width}), kind == NormKind::kLayer ? t.leaf({t.width}) : Tensor()}));
  }
  const ops::Linear layer{{t.fixed({t.width, 16})}};
  const Tensor residual = t.leaf({kRows, t.width});
  const Tensor stream = ops::linear(t.context, t.leaf({kRows, 16}), layer, residual);
  const Tensors both =
      ops::norm_with_skip(t.context, stream, {NormKind::kRms, 1e-5, t.fixed({t.width}, 4)});
  t.keep(both[1].add(both[0]));
}

void try_rotate(Trial& t) {
  const int64_t head = t.width / 4;
  const Tensors parts = t.activation({kRows, t.width}).split_with_sizes({2 * head, head, head}, 1);
  t.keep(at::cat(
      ops::rotate_projections(t.context, parts, {t.fixed({kRows, 16}), t.fixed({kRows, 16}), head}),
      1));
}

void try_norm_rotate(Trial& t) {
  const int64_t head = t.context.precision == Precision::kFloat32 ? 44 : 128;
  for (const int64_t pairs : {head / 2, int64_t{16}}) {
    const Tensors parts =
        t.activation({kRows, 44 * head}).split_with_sizes({36 * head, 4 * head, 4 * head}, 1);
    const std::array norms = {ops::Norm{NormKind::kRms, 1e-5, t.leaf({head})},
                              ops::Norm{NormKind::kRms, 0.1, t.leaf({head})}};
    const ops::Rotation rotation{t.fixed({kRows, pairs}), t.fixed({kRows, pairs}), head};
    t.keep(at::cat(ops::norm_and_rotate(t.context, parts, norms, rotation), 1));
  }
}

void try_activate(Trial& t) {
  for (const auto kind :
       {Activation::kSilu, Activation::kGeluTanh, Activation::kGelu, Activation::kRelu}) {
    const Tensors halves = t.activation({3, 2 * t.width}, 4).chunk(2, 1);
    t.keep(ops::activate(t.context, kind, halves[0], halves[1]));
    t.keep(ops::activate(t.context, kind, t.activation({3, t.width}, 4)));
  }
}

void try_dropout(Trial& t) {
  t.draw_noise(kRows);
  t.keep(ops::dropout(t.context, t.activation({kRows, t.width}), 0.3, 1));
}

void try_expand(Trial& t) {
  for (const Quantization kind : {Quantization::kNf4, Quantization::kInt8}) {
    auto weight = ops::QuantizedWeight::of(t.fixed({kRows, t.width}).cpu(), kind, 64);
    weight.codes = t.placed(weight.codes);
    weight.scales = t.placed(weight.scales);
    t.keep(t.context.backend->dequantize(weight, t.context.activation_type()));
  }
}

ops::Linear with_adapter(Trial& t, const Tensor& weight) {
  return {.weight = {weight},
          .adapter = ops::Adapter{t.leaf({8, weight.size(1)}), t.leaf({weight.size(0), 8}), 0.1}};
}

void attend(Trial& t, std::span<const data::Segment> segments, const ops::AttentionShape& shape) {
  const Tensors inputs =
      t.activation({segments.back().end(), 256}).split_with_sizes({128, 64, 64}, 1);
  t.keep(ops::attention(t.context, inputs[0], inputs[1], inputs[2],
                        *t.context.backend->place(segments, 1), shape));
}

constexpr std::array<data::Segment, 4> kSharedPrompt = {
    {{0, 139}, {139, 5, 0}, {144, 131, 0}, {275, 12}}};

void try_product(Trial& t) {
  const Tensor x = t.leaf({kRows, 256});
  const std::array layers = {ops::Linear{{t.leaf({48, 256})}, t.leaf({48})},
                             with_adapter(t, t.fixed({40, 256}).to(at::kBFloat16))};
  t.keep(at::cat(ops::linear(t.context, x, layers), 1));
  attend(t, kSharedPrompt, {.head_size = 64, .scale = 0.3, .window = 70, .soft_cap = 2});
}

void try_grouped_product(Trial& t) {
  const Tensor x = t.activation({kRows, 64});
  std::vector<ops::Linear> layers;
  while (layers.size() < 4) layers.push_back(with_adapter(t, t.leaf({48, 64})));
  const Tensor counts = t.placed(ops::index_tensor(std::array{3, 0, 33, 1}));
  t.keep(ops::grouped_linear(t.context, x, layers, counts, {}));
}

void try_cross_entropy(Trial& t) {
  std::vector<int32_t> ids(kRows);
  for (int32_t row = 0; row < kRows; ++row) ids[row] = row * 131 % t.width;
  const Tensor targets = t.placed(ops::index_tensor(ids));
  const Tensor hidden = t.leaf({kRows, 16});
  const ops::CrossEntropy result = ops::cross_entropy(
      t.context, hidden, {{{t.leaf({t.width, 16})}}}, targets, hidden.new_full({kRows}, 0.5));
  for (const Tensor& output : {result.total, result.losses, result.correct}) t.keep(output);
  const Tensor again = t.leaf({kRows, 16});
  t.keep(ops::log_probabilities(t.context, again, {{{t.fixed({t.width, 16})}}}, targets, 0.7));
}

void try_flash_attention(Trial& t) {
  for (const int64_t window : {0, 70}) attend(t, kSharedPrompt, {64, 0.3, window});
}

void try_cudnn_attention(Trial& t) {
  attend(t, std::array<data::Segment, 2>{{{0, 257}, {257, 257}}}, {64, 0.3});
}

// A prompt that ends within a page, and an answer of more than one tile.
void try_paged_attention(Trial& t) {
  const at::NoGradGuard no_graph;
  const int64_t head = t.context.precision == Precision::kFloat32 ? 12 : 64;
  const auto cache = t.context.backend->make_cache(t.context, {2, 2, head});
  std::deque<ops::KvCache::Page> pages;
  std::vector<ops::PagePart> parts;
  std::vector<ops::History> all;
  for (const int64_t tokens : {64, 20, 64, 64, 64, 30})
    parts.push_back({pages.emplace_back(*cache).number(), tokens});
  while (all.size() < 306) all.push_back({parts, std::ssize(all) + 1});
  cache->begin_pass(all, /*only_stores=*/true);
  const Tensor keys = t.fixed({306, 2 * head});
  cache->store(1, keys, t.fixed({306, 2 * head}));
  cache->begin_pass(std::array{all[0], all[84], all[305]}, /*only_stores=*/false);
  t.keep(cache->attend(1, t.fixed({3, 4 * head}), {head, 0.3}));
  t.keep(cache->attend(1, t.fixed({3, 4 * head}), {head, 0.3, 70, 2}));
}

// Logits far apart, so that no share lies within a rounding of the border between two tokens.
void try_sample(Trial& t) {
  std::vector<float> settings;
  for (const float share : {0.01F, 0.3F, 0.6F, 0.95F, INFINITY}) {
    for (const float min_p : {0.0F, 0.2F})
      settings.insert(settings.end(), {1.5F, share, INFINITY, INFINITY, min_p, 0});
  }
  const Tensor table = t.placed(ops::float_tensor(settings).view({10, -1}));
  const Tensor choices = t.context.backend->sample(t.fixed({10, 9 * t.width}, 300), table, false);
  t.keep(choices.narrow(1, 0, 1).remainder(7));  // The next token is not nearly right.
  t.keep(choices.narrow(1, 1, 2));
}

void try_adamw(Trial& t) {
  const Tensors all = {t.fixed({3, t.width}), t.fixed({3, t.width}), t.fixed({3, t.width}),
                       t.fixed({3, t.width}).abs().add(0.1)};
  ops::adamw(t.context, {0.1, 0.9, 0.99, 1e-8, 0.1, 3, 0.5}, all[0], all[1], all[2], all[3]);
  for (const Tensor& values : all) t.keep(values);
}

void try_graph(Trial& t) {
  const at::NoGradGuard no_graph;
  const ops::Linear layer{{t.fixed({48, 256})}};
  const auto replay = t.context.backend->make_replay();
  for (int turn = 0; turn < 3; ++turn) {
    const Tensor x = t.fixed({8, 256});
    const auto work = [&] {
      return ops::linear(t.context, x.add(t.placed(at::arange(256, at::kFloat).div(256))), layer);
    };
    t.keep(replay ? replay->run(0, {x}, work) : work());
  }
}

struct Check {
  Kernel kernel;
  const char* name;
  void (*run)(Trial&);
  bool has_fp32 = true;
};

void compare_with_reference(const Check& check, const Cuda& backend, Precision precision) {
  Trial ours(backend, precision);
  Trial expected(ops::reference(), precision);
  check.run(ours);
  check.run(expected);
  // Of the largest value: some dozen roundings in fp32, or a few in bf16.
  const double tolerance = precision == Precision::kFloat32 ? 2e-5 : 2e-2;
  for (size_t i = 0; i < ours.results.size(); ++i) {
    const auto error = ours.results[i].sub(expected.results[i]).abs().max().item<double>();
    const double limit = tolerance * expected.results[i].abs().max().item<double>();
    require(error <= limit, "it is off by {:.3g} where {:.3g} is allowed", error, limit);
  }
}

}  // namespace

std::vector<Finding> self_check(Cuda& backend) {
  const at::AutoGradMode with_graph(true);
  std::vector<Finding> findings;
  for (const Check& check : std::initializer_list<Check>{
           {Kernel::kCopy, "copy", try_copy},
           {Kernel::kNorm, "norm", try_norm},
           {Kernel::kRotate, "RoPE", try_rotate},
           {Kernel::kNormRotate, "norm and RoPE", try_norm_rotate},
           {Kernel::kActivate, "gated MLP", try_activate},
           {Kernel::kDropout, "dropout", try_dropout},
           {Kernel::kExpand, "NF4 and int8", try_expand},
           {Kernel::kProduct, "16-bit product", try_product, false},
           {Kernel::kGroupedProduct, "grouped product", try_grouped_product, false},
           {Kernel::kCrossEntropy, "cross-entropy", try_cross_entropy},
           {Kernel::kFlashAttention, "flash attention", try_flash_attention, false},
           {Kernel::kCudnnAttention, "cuDNN attention", try_cudnn_attention, false},
           {Kernel::kPagedAttention, "paged attention", try_paged_attention},
           {Kernel::kSample, "sampling", try_sample},
           {Kernel::kAdamW, "AdamW", try_adamw},
           {Kernel::kGraph, "CUDA graphs", try_graph, false}}) {
    Finding& finding = findings.emplace_back(check.name);
    try {
      if (check.has_fp32) compare_with_reference(check, *backend.afresh(), Precision::kFloat32);
      compare_with_reference(check, *backend.afresh(), Precision::kBFloat16);
    } catch (const std::exception& error) {
      const std::string_view text = error.what();
      finding.fault = text.substr(0, text.find('\n'));
      backend.turn_off(check.kernel);
    }
  }
  return findings;
}

}  // namespace hone::backends::cuda
