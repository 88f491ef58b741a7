#include "hone/backends/cuda/self_check.h"

#include "hone/base/error.h"
#include "hone/base/random.h"
#include "hone/ops/host_tensors.h"
#include "hone/ops/update.h"

namespace hone::backends::cuda {
namespace {

using ops::Activation;
using ops::NormKind;
using ops::Precision;
using ops::Quantization;

constexpr int64_t kRows = 37;
constexpr int64_t kWidth = 300;  // More than a block's threads, and no multiple of them.

// Gives the same inputs on any device, and collects outputs and gradients.
class Trial {
 public:
  Trial(const ops::Backend& backend, Precision precision) : context{precision, &backend} {}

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
  Tensor placed(const Tensor& values) const { return context.backend->upload(values); }

  void keep(const Tensor& output) {
    results.push_back(output.detach().cpu().to(at::kFloat));
    if (!output.requires_grad()) return;
    output.mul(fixed(output.sizes())).sum().backward();
    for (const Tensor& leaf : std::exchange(leaves_, {})) keep(leaf.grad());
  }

  ops::Context context;
  Tensors results;

 private:
  uint64_t draws_ = 0;
  Tensors leaves_;
};

void try_norm(Trial& t) {
  for (const NormKind kind : {NormKind::kRms, NormKind::kLayer}) {
    const Tensor x = t.leaf({kRows, kWidth});
    t.keep(ops::norm(
        t.context, x,
        {kind, 1e-5, t.leaf({kWidth}), kind == NormKind::kLayer ? t.leaf({kWidth}) : Tensor()}));
  }
}

void try_rotate(Trial& t) {
  const Tensor x = t.leaf({kRows, kWidth});
  t.keep(ops::rotate(t.context, x, {t.fixed({kRows, 12}), t.fixed({kRows, 12}), 30}));
}

void try_activate(Trial& t) {
  for (const auto kind :
       {Activation::kSilu, Activation::kGeluTanh, Activation::kGelu, Activation::kRelu}) {
    const Tensors halves = t.leaf({kRows, 2 * kWidth}, 4).chunk(2, 1);
    t.keep(ops::activate(t.context, kind, halves[0], halves[1]));
    t.keep(ops::activate(t.context, kind, t.leaf({kRows, kWidth}, 4)));
  }
}

void try_dropout(Trial& t) {
  std::vector<uint64_t> keys(kRows);
  for (int64_t row = 0; row < kRows; ++row) keys[row] = Random(1).bits(row);
  t.context.noise = t.placed(ops::key_tensor(keys));
  t.keep(ops::dropout(t.context, t.leaf({kRows, kWidth}), 0.3, 1));
}

void try_expand(Trial& t) {
  for (const Quantization kind : {Quantization::kNf4, Quantization::kInt8}) {
    auto weight = ops::QuantizedWeight::of(t.fixed({kRows, kWidth}).cpu(), kind, 64);
    weight.codes = t.placed(weight.codes);
    weight.scales = t.placed(weight.scales);
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16})
      t.keep(t.context.backend->dequantize(weight, type));
  }
}

void try_product(Trial& t) {
  const Tensor x = t.leaf({kRows, kWidth});
  t.keep(ops::linear(t.context, x, ops::Linear{{t.leaf({48, kWidth})}, t.leaf({48})}));
}

void try_cross_entropy(Trial& t) {
  std::vector<int32_t> ids(kRows);
  for (int32_t row = 0; row < kRows; ++row) ids[row] = row * 131 % kWidth;
  const Tensor targets = t.placed(ops::index_tensor(ids));
  const Tensor hidden = t.leaf({kRows, 16});
  const ops::CrossEntropy result = ops::cross_entropy(t.context, hidden, {{{t.leaf({kWidth, 16})}}},
                                                      targets, hidden.new_full({kRows}, 0.5));
  for (const Tensor& output : {result.total, result.losses, result.correct}) t.keep(output);
  const Tensor again = t.leaf({kRows, 16});
  t.keep(ops::log_probabilities(t.context, again, {{{t.fixed({kWidth, 16})}}}, targets, 0.7));
}

void try_attention(Trial& t) {
  const std::array<data::Segment, 4> segments = {{{0, 9}, {9, 5, 0}, {14, 11, 0}, {25, 12}}};
  for (const int64_t window : {0, 6}) {
    const Tensors inputs = {t.leaf({kRows, 256}), t.leaf({kRows, 128}), t.leaf({kRows, 128})};
    t.keep(ops::attention(t.context, inputs[0], inputs[1], inputs[2],
                          *t.context.backend->place(segments, 1), {64, 0.3, window}));
  }
}

void try_adamw(Trial& t) {
  const Tensors all = {t.fixed({kRows, kWidth}), t.fixed({kRows, kWidth}), t.fixed({kRows, kWidth}),
                       t.fixed({kRows, kWidth}).abs().add(0.1)};
  ops::adamw(t.context, {0.1, 0.9, 0.99, 1e-8, 0.1, 3, 0.5}, all[0], all[1], all[2], all[3]);
  for (const Tensor& values : all) t.keep(values);
}

struct Check {
  Kernel kernel;
  const char* name;
  void (*run)(Trial&);
  Precision precision = Precision::kFloat32;
};

void compare_with_reference(const Check& check, const Cuda& backend) {
  Trial ours(backend, check.precision);
  Trial expected(ops::reference(), check.precision);
  check.run(ours);
  check.run(expected);
  // Of the largest value: some dozen roundings in fp32, or a few in bf16.
  const double tolerance = check.precision == Precision::kFloat32 ? 2e-5 : 2e-2;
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
           {Kernel::kNorm, "norm", try_norm},
           {Kernel::kRotate, "RoPE", try_rotate},
           {Kernel::kActivate, "gated MLP", try_activate},
           {Kernel::kDropout, "dropout", try_dropout},
           {Kernel::kExpand, "NF4 and int8", try_expand},
           {Kernel::kProduct, "16-bit product", try_product, Precision::kBFloat16},
           {Kernel::kCrossEntropy, "cross-entropy", try_cross_entropy},
           {Kernel::kAttention, "flash attention", try_attention, Precision::kBFloat16},
           {Kernel::kAdamW, "AdamW", try_adamw}}) {
    Finding& finding = findings.emplace_back(check.name);
    try {
      compare_with_reference(check, backend);
    } catch (const std::exception& error) {
      const std::string_view text = error.what();
      finding.fault = text.substr(0, text.find('\n'));
      backend.turn_off(check.kernel);
    }
  }
  return findings;
}

}  // namespace hone::backends::cuda
