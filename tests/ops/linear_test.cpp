#include "hone/ops/linear.h"

#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/linear.h>

#include "hone/backends/runtime.h"
#include "hone/ops/autograd.h"
#include "hone/ops/elementwise.h"
#include "hone/ops/losses.h"
#include "ops/support.h"

namespace hone::testing {
namespace {

struct LinearShape {
  int64_t rows;
  int64_t in;
  int64_t out;
};

// From one number, through decoding, to more than a block of rows or a pass of depth each way.
constexpr std::array<LinearShape, 9> kLinearShapes = {{{1, 1, 1},
                                                       {1, 33, 31},
                                                       {2, 64, 67},
                                                       {3, 1, 65},
                                                       {31, 32, 1},
                                                       {33, 31, 32},
                                                       {7, 1217, 19},
                                                       {5, 17, 1217},
                                                       {1217, 9, 10}}};

std::vector<int32_t> ids_below(int64_t bound, int64_t count) {
  std::vector<int32_t> ids(count);
  for (int64_t i = 0; i < count; ++i) ids[i] = static_cast<int32_t>(Random(3).bits(i) % bound);
  ids.back() = static_cast<int32_t>(bound - 1);
  return ids;
}

// Some are zero or negative, as advantages are.
Tensor loss_weights(int64_t count) {
  std::vector<float> weights(count);
  for (int64_t i = 0; i < count; ++i) weights[i] = 1 - 0.3F * static_cast<float>(i % 6);
  if (count > 2) weights[2] = 0;
  return ops::float_tensor(weights);
}

class Layers : public OpTest {
 protected:
  ops::Linear frozen(const LinearShape& shape, Precision type, bool transposed = false) {
    const Tensor weight =
        draw({shape.out, shape.in}, 1 / std::sqrt(shape.in)).to(ops::scalar_type_of(type));
    return {{transposed ? weight.t().contiguous() : weight, transposed}};
  }

  ops::Linear full(const LinearShape& shape, bool transposed = false) {
    ops::Linear layer = frozen(shape, Precision::kFloat32, transposed);
    trained(layer.weight.values);
    return layer;
  }

  ops::Linear adapted(const LinearShape& shape, int64_t rank, double dropout) {
    ops::Linear layer = frozen(shape, Precision::kBFloat16, rank % 2 == 0);
    layer.adapter = {trained(draw({rank, shape.in}, 1 / std::sqrt(shape.in))),
                     trained(draw({shape.out, rank}, 1 / std::sqrt(rank))), 1.5, dropout, ++site_};
    return layer;
  }

  static Tensors leaves_of(const std::vector<ops::Linear>& layers, Tensors others) {
    for (const ops::Linear& layer : layers) {
      others.insert(others.end(), {layer.weight.values, layer.bias});
      if (layer.adapter) others.insert(others.end(), {layer.adapter->a, layer.adapter->b});
    }
    return others;
  }

 private:
  uint64_t site_ = 0;
};

class Linear : public Layers {
 protected:
  void check(const LinearShape& shape, const ops::Linear& layer, const Tensor& residual = {}) {
    SCOPED_TRACE(fmt::format("{} rows, {} to {}", shape.rows, shape.in, shape.out));
    const Tensor x = trained(draw({shape.rows, shape.in}));
    expect_fused_matches(leaves_of({layer}, {x, residual}), [&](const Context& c) -> Tensors {
      return {ops::linear(c, x, layer, residual)};
    });
  }
};

TEST_P(Linear, TrainedWithBiasAndResidual) {
  for (const LinearShape& shape : kLinearShapes) {
    check(shape, full(shape));
    ops::Linear layer = full(shape, /*transposed=*/true);
    layer.bias = trained(draw({shape.out}));
    check(shape, layer, trained(draw({shape.rows, shape.out})));
  }
}

TEST_P(Linear, FrozenInEachTypePackedOrNot) {
  int turn = 0;
  for (const LinearShape& shape : kLinearShapes) {
    for (const Precision type : kTypes) {
      ops::Linear layer = frozen(shape, type, turn % 2 == 1);
      if (turn++ % 4 >= 2) layer.weight.pack(context);
      check(shape, layer);
    }
  }
}

TEST_P(Linear, AdaptedWithAndWithoutDropout) {
  const std::array<int64_t, 4> ranks = {1, 8, 17, 66};
  size_t turn = 0;
  for (const LinearShape& shape : kLinearShapes) {
    add_noise(shape.rows);
    ops::Linear layer = adapted(shape, ranks[turn++ % ranks.size()], 0);
    check(shape, layer, draw({shape.rows, shape.out}));
    layer.adapter->dropout = 0.3;
    layer.weight.pack(context);
    check(shape, layer);
  }
}

// Around a block, a group, a span and a panel, and with one layer that is too narrow.
TEST_P(Linear, InInt8AndInt4) {
  context.integers = {8, 8};
  for (const LinearShape& shape : std::initializer_list<LinearShape>{
           {1, 64, 64}, {7, 65, 129}, {5, 2049, 70}, {3, 191, 2113}, {270, 64, 67}, {4, 63, 70}}) {
    ops::Linear layer = full(shape, shape.rows % 2 == 0);
    layer.bias = trained(draw({shape.out}));
    check(shape, layer, trained(draw({shape.rows, shape.out})));
    layer = adapted(shape, 8, 0);
    layer.weight.pack(context);
    check(shape, layer);
    const Tensor x = draw({shape.rows, shape.in});
    layer = frozen(shape, Precision::kBFloat16);
    expect_fused_matches(
        {}, [&](const Context& c) -> Tensors { return {ops::linear(c.with({4, 8}), x, layer)}; });
  }
  const std::vector layers = {adapted({13, 70, 130}, 8, 0), full({13, 70, 31}), full({13, 70, 64})};
  const Tensor x = trained(draw({13, 70}));
  expect_fused_matches(leaves_of(layers, {x}),
                       [&](const Context& c) { return ops::linear(c, x, layers); });

  const std::vector experts = {adapted({13, 70, 65}, 2, 0), adapted({13, 70, 65}, 2, 0)};
  const Tensor counts = ops::index_tensor(std::array{5, 8});
  expect_fused_matches(leaves_of(experts, {x}), [&](const Context& c) -> Tensors {
    return {ops::grouped_linear(c, x, experts, counts, {})};
  });
}

// Rounding to a 127th of three deviations leaves about 1% of each factor. With one scale for a row
// and no turn, the outlier would leave a third of the other values' part.
TEST_P(Linear, Int8IsNearTheExactProductDespiteAnOutlier) {
  context.integers = {8, 8};
  const ops::Linear layer = frozen({8, 1024, 64}, Precision::kFloat32);
  layer.weight.values.select(1, 5).zero_();
  const Tensor x = draw({8, 1024});
  x.select(1, 5).fill_(100);
  const Tensor exact = at::linear(x, layer.weight.values);
  const auto error =
      ops::linear(context, x, layer).sub(exact).norm().div(exact.norm()).item<double>();
  EXPECT_GT(error, 0.005);
  EXPECT_LT(error, 0.1);

  x[1].zero_();
  x[2][700] = NAN;
  x[3][0] = INFINITY;
  const Tensor out = ops::linear(context, x, layer);
  EXPECT_TRUE(out[1].eq(0).all().item<bool>());
  EXPECT_FALSE(out.narrow(0, 2, 2).isfinite().any().item<bool>());
  EXPECT_TRUE(out.slice(0, 4).isfinite().all().item<bool>());
}

TEST_P(Linear, SeveralLayersOnAViewWithOneOutputUnused) {
  add_noise(13);
  std::vector layers = {adapted({13, 33, 600}, 8, 0.1), full({13, 33, 31}),
                        adapted({13, 33, 65}, 3, 0), adapted({13, 33, 5}, 4, 0.5)};
  layers[0].weight.pack(context);
  const Tensor wide = trained(draw({13, 50}));
  expect_fused_matches(leaves_of(layers, {wide}), [&](const Context& c) {
    return ops::linear(c, wide.narrow(1, 5, 33), layers);
  });
  expect_fused_matches({wide}, [&](const Context& c) -> Tensors {
    return {ops::linear(c, wide.narrow(1, 5, 33), layers)[2]};
  });
}

// With more than one group of tokens and one strip of columns in the adapters' sums.
constexpr std::array<LinearShape, 4> kFusedShapes = {
    {{1, 64, 65}, {29, 33, 31}, {5, 600, 70}, {531, 70, 64}}};

TEST_P(Linear, AfterANorm) {
  for (const LinearShape& shape : kFusedShapes) {
    add_noise(shape.rows);
    const std::vector layers = {adapted(shape, 16, 0), full(shape), adapted(shape, 3, 0.2),
                                adapted(shape, 5, 0)};
    const Tensor weight = trained(draw({shape.in}));
    const Tensor bias = trained(draw({shape.in}));
    const auto check_norm = [&](const Tensor& x, const ops::Norm& norm) {
      // Either way, the norm's results are rounded from the same bits.
      const auto fused = [&](const Context& c) {
        return ops::normed_linear(c, x, norm, layers, true);
      };
      const auto apart = [&](const Context& c) {
        return c.backend->Backend::normed_linear(c, x, norm, layers, false);
      };
      const Tensors leaves = leaves_of(layers, {x, weight, bias});
      expect_all_close(differentiate(fused, context, leaves),
                       differentiate(apart, context, leaves));
    };
    check_norm(trained(draw({shape.rows, shape.in})), {ops::NormKind::kLayer, 1e-5, weight, bias});
    check_norm(draw({shape.rows, shape.in}),
               {ops::NormKind::kRms, 1e-5, weight, {}, /*adds_one=*/true});
  }
}

TEST_P(Linear, AfterAnActivation) {
  for (const LinearShape& shape : kFusedShapes) {
    add_noise(shape.rows);
    const Tensor both = trained(draw({shape.rows, 2 * shape.in}));
    const Tensor residual = trained(draw({shape.rows, shape.out}));
    for (const ops::Linear& layer : {adapted(shape, 16, 0), adapted(shape, 4, 0.2), full(shape)}) {
      expect_fused_matches(leaves_of({layer}, {both, residual}), [&](const Context& c) -> Tensors {
        const Tensors halves = both.chunk(2, 1);
        return {ops::activated_linear(c, {ops::Activation::kSilu, halves[0], halves[1]}, layer,
                                      residual, false),
                ops::activated_linear(c, {ops::Activation::kGelu, halves[1]}, layer, {}, false)};
      });
    }
  }
}

// A few rows decode the weight in registers, and many decode it once for all.
TEST_P(Linear, QuantisedGivesARowTheSameBitsInAnyBatch) {
  const at::NoGradGuard no_graph;
  for (const auto kind : {ops::Quantization::kNf4, ops::Quantization::kInt8}) {
    ops::Linear layer = adapted({40, 1344, 130}, 3, 0);
    layer.weight.set_quantized(
        ops::QuantizedWeight::of(layer.weight.values.to(at::kFloat), kind, 64));
    ops::freeze_adapter(context, layer);
    const Tensor x = draw({40, 1344});
    const Tensor all = ops::linear(context, x, layer);
    EXPECT_TRUE(is_close(all, ops::linear(context_on(false, precision()), x, layer), precision()));
    for (const int64_t rows : {1, 7, 8})
      EXPECT_TRUE(ops::linear(context, x.narrow(0, 0, rows), layer).equal(all.narrow(0, 0, rows)))
          << rows;
  }
}

TEST_P(Linear, TrainsAdaptersWhenTheInputIsFrozen) {
  const ops::Linear layer = adapted({9, 20, 21}, 4, 0);
  const Tensor x = draw({9, 20});
  expect_fused_matches(leaves_of({layer}, {x}),
                       [&](const Context& c) -> Tensors { return {ops::linear(c, x, layer)}; });
}

TEST_P(Linear, PassesGradientsThroughAComputedWeight) {
  const Tensor x = trained(draw({9, 20}));
  const Tensor both = trained(draw({30, 20}));
  expect_fused_matches({x, both}, [&](const Context& c) -> Tensors {
    const ops::Linear twice_used{both.narrow(0, 10, 20).mul(0.25)};
    return {ops::linear(c, ops::linear(c, x, twice_used), twice_used)};
  });
}

TEST_P(Linear, TakesAGradientOfOneNumberWithoutStrides) {
  const ops::Linear layer = full({1, 5, 1});
  const Tensor x = draw({1, 5});
  ops::linear(context, x, layer).sum().backward();
  EXPECT_TRUE(is_close(layer.weight.values.grad(), x, precision()));
}

TEST_P(Linear, RecomputingGivesTheSameGradientsWithDropoutOn) {
  add_noise(21);
  const std::vector layers = {adapted({21, 33, 40}, 4, 0.1), full({21, 40, 33})};
  for (const bool fused : {true, false}) {
    context.backend = context_on(fused).backend;
    for (const Tensor& x : {trained(draw({21, 33})), draw({21, 33})}) {
      const auto block = [&](const Tensor& input) {
        const Tensor hidden =
            ops::dropout(context, ops::linear(context, input, layers[0]), 0.1, 99);
        return ops::linear(context, hidden, layers[1], input);
      };
      const Tensors parameters = leaves_of(layers, {});
      const auto kept = [&](const Context&) -> Tensors { return {block(x)}; };
      const auto recomputed = [&](const Context&) -> Tensors {
        return {ops::recompute(block, x, parameters)};
      };
      const Tensors leaves = leaves_of(layers, {x});
      EXPECT_TRUE(std::ranges::equal(differentiate(recomputed, context, leaves),
                                     differentiate(kept, context, leaves),
                                     [](const Tensor& a, const Tensor& b) {
                                       return a.defined() ? a.equal(b) : !b.defined();
                                     }));
    }
  }
}

class CrossEntropy : public Layers {
 protected:
  static ops::CrossEntropy loss(Context c, const Tensor& hidden, const ops::Linear& head,
                                int64_t most_logits = Context().logits_at_once) {
    c.logits_at_once = most_logits;
    return ops::cross_entropy(c, hidden, {head},
                              ops::index_tensor(ids_below(head.outputs(), hidden.size(0))),
                              loss_weights(hidden.size(0)));
  }

  void check(const Tensor& hidden, const ops::Linear& head, int64_t most_logits) {
    SCOPED_TRACE(fmt::format("{} rows, {} to {}", hidden.size(0), head.inputs(), head.outputs()));
    expect_fused_matches(leaves_of({head}, {hidden}), [&](const Context& c) -> Tensors {
      const auto [total, losses, correct] = loss(c, hidden, head, most_logits);
      return {total, losses, correct};
    });
  }
};

TEST_P(CrossEntropy, TrainedFrozenAndAdaptedHeads) {
  for (const LinearShape& shape : kLinearShapes) {
    add_noise(shape.rows);
    const Tensor hidden = trained(draw({shape.rows, shape.in}, 4));
    check(hidden, full(shape, shape.rows % 3 == 0), context.logits_at_once);
    ops::Linear packed = frozen(shape, Precision::kFloat16);
    packed.weight.pack(context);
    check(hidden, packed, 10 * shape.out);
    check(hidden, adapted(shape, 4, 0.1), 4 * shape.out);
  }
}

TEST_P(CrossEntropy, HeadTiedToTheEmbedding) {
  const ops::Linear head = full({40, 33, 21});
  expect_fused_matches({head.weight.values}, [&](const Context& c) -> Tensors {
    return {loss(c, embed(c, head.weight.values, ids_below(20, 40)), head, 100).total};
  });
}

TEST_P(CrossEntropy, FromEmbeddingToLossGivesTheSameBitsOnAnyThreads) {
  // Enough rows for libtorch to split its own share of the work.
  constexpr int64_t kRows = 20'001;
  const std::vector<int32_t> ids = ids_below(11, kRows);
  const ops::Linear head = full({kRows, 16, 11});
  const auto run = [&](int threads) {
    backends::start_runtime(threads);
    head.weight.values.mutable_grad().reset();
    const Tensor total = loss(context, embed(context, head.weight.values, ids), head).total;
    total.backward();
    return Tensors{total, head.weight.values.grad()};
  };
  const Tensors first = run(1);
  EXPECT_TRUE(std::ranges::equal(run(3), first, &Tensor::equal));
}

TEST_P(CrossEntropy, ManyChunksAreAsAccurateAsOne) {
  const Tensor hidden = trained(draw({768, 16}));
  const ops::Linear head = full({768, 16, 50});
  const auto in_chunks = [&](int64_t chunks) {
    return differentiate(
        [&](const Context& c) -> Tensors {
          return {loss(c, hidden, head, 768 * 50 / chunks).total};
        },
        context, {hidden, head.weight.values});
  };
  expect_all_close(in_chunks(256), in_chunks(1), Precision::kFloat32);
}

TEST_P(CrossEntropy, LossScaleKeepsSmallGradients) {
  constexpr float kSmall = 0x1p-24F;
  const Tensor hidden = trained(draw({9, 16}));
  const ops::Linear head = full({9, 16, 300});
  const auto weighted = [&](float weight) {
    return differentiate(
        [&](const Context& c) -> Tensors {
          return {ops::cross_entropy(c, hidden, {head}, ops::index_tensor(ids_below(300, 9)),
                                     ops::float_tensor(std::vector(9, weight)))
                      .total.mul(c.loss_scale)};
        },
        context, {hidden, head.weight.values});
  };
  const Tensors plain = weighted(1);
  context.loss_scale = 1 / kSmall;
  expect_all_close(weighted(kSmall), plain, Precision::kFloat32);
}

TEST_P(CrossEntropy, HugeLogitsStayFinite) {
  // Whole numbers, so that the logits are exact in every precision.
  const Tensor hidden = trained(draw({33, 8}, 100).round());
  check(hidden, {trained(draw({70, 8}, 100).round())}, 700);
}

TEST_P(CrossEntropy, OnlyTheFirstOfEqualLogitsIsCorrect) {
  const std::vector<int32_t> targets = {0, 1, 39};
  const ops::Linear zeros{draw({40, 8}).zero_()};
  const auto result = ops::cross_entropy(context, draw({3, 8}), {zeros}, ops::index_tensor(targets),
                                         loss_weights(3));
  EXPECT_TRUE(result.correct.equal(ops::index_tensor(targets).eq(0)));
  EXPECT_FLOAT_EQ(result.losses[2].item<float>(), std::log(40.F));
}

TEST_P(CrossEntropy, NanOrInfinityReachesTheLoss) {
  for (const float bad : {NAN, INFINITY}) {
    for (const int64_t token : {0, 17, 68}) {
      const ops::Linear head = frozen({5, 8, 70}, kTypes[token % 3]);
      head.weight.values[token][3].fill_(bad);
      EXPECT_FALSE(std::isfinite(loss(context, draw({5, 8}).abs(), head).total.item<float>()))
          << token;
    }
  }
}

TEST_P(CrossEntropy, RefusesATargetOutsideTheVocabulary) {
  for (const int32_t target : {-100, 4}) {
    EXPECT_THROW(ops::cross_entropy(context, draw({1, 3}), {full({1, 3, 4})},
                                    ops::index_tensor({&target, 1}), loss_weights(1)),
                 Error);
  }
}

TEST(Reference, LinearEqualsATensOnTheMergedWeight) {
  const Tensor x = trained(random_tensor({7, 33}, 1));
  const ops::Adapter adapter{trained(random_tensor({4, 33}, 2)), trained(random_tensor({9, 4}, 3)),
                             0.5};
  const ops::Linear layer{
      {trained(random_tensor({33, 9}, 4)), true}, trained(random_tensor({9}, 5)), adapter};
  expect_reference_matches(
      {x, layer.weight.values, layer.bias, adapter.a, adapter.b},
      [&](const Context& c) -> Tensors { return {ops::linear(c, x, layer)}; },
      [&](const Context&) -> Tensors {
        return {
            at::linear(x, layer.weight.values.t().add(adapter.b.mm(adapter.a), 0.5), layer.bias)};
      });
}

TEST(Reference, CrossEntropyEqualsATens) {
  const Tensor hidden = trained(random_tensor({31, 16}, 1));
  const ops::Linear head{trained(random_tensor({33, 16}, 2))};
  const std::vector<int32_t> targets = ids_below(33, 31);
  const Tensor weights = loss_weights(31);
  expect_reference_matches(
      {hidden, head.weight.values},
      [&](const Context& c) -> Tensors {
        const auto result =
            ops::cross_entropy(c, hidden, {head}, ops::index_tensor(targets), weights);
        return {result.total, result.losses};
      },
      [&](const Context&) -> Tensors {
        const Tensor losses =
            at::cross_entropy_loss(at::linear(hidden, head.weight.values),
                                   ops::index_tensor(targets), {}, at::Reduction::None);
        return {losses.mul(weights).sum(), losses.detach()};
      });
}

INSTANTIATE_TEST_SUITE_P(, Linear, KernelTest::every_precision(), KernelTest::name);
INSTANTIATE_TEST_SUITE_P(, CrossEntropy, KernelTest::every_precision(), KernelTest::name);

}  // namespace
}  // namespace hone::testing
