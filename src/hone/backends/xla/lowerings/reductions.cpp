#include <algorithm>
#include <cmath>
#include <numeric>

#include "hone/backends/xla/lowerings/lowering.h"

namespace hone::backends::xla {
namespace {

// Over the call's `dim`, or over all without one.
Tensor reduced(const Arguments& a, const Value& x, at::ScalarType type, std::string_view combine,
               const at::Scalar& start) {
  Shape dims = a.dims();
  Shape kept = x.shape();
  if (dims.empty() || kept.empty()) {
    dims.resize(kept.size());
    std::iota(dims.begin(), dims.end(), 0);
  }
  for (int64_t& dim : dims) {
    dim = c10::maybe_wrap_dim(dim, std::ssize(kept));
    kept[dim] = 1;
  }
  const Value result = hlo::reduce(hlo::convert(x, type), dims, combine, start);
  const c10::IValue& keeps = a.named("keepdim");
  return tensor_of(keeps.isBool() && keeps.toBool() ? hlo::reshape(result, kept) : result, type);
}

Tensor sum(const Arguments& a) {
  const Tensor& x = a.tensor();
  return reduced(a, a.value(), a.type_or(x.is_floating_point() ? x.scalar_type() : at::kLong),
                 "add", 0);
}

Tensor mean(const Arguments& a) {
  const Tensor total = sum(a);
  return total.div(a.tensor().numel() / total.numel());
}

Tensor first_largest(const Arguments& a) {
  const Tensor x = a.tensor().to(at::kFloat);
  const int64_t dim = a.dim(1);
  const Value places = hlo::iota({at::kInt, x.sizes().vec()}, dim);
  const Value candidates = hlo::select(value_of(x.eq(x.amax(dim, true))), places,
                                       hlo::constant(x.size(dim) - 1, places.type()));
  return reduced(a, candidates, at::kInt, "minimum", x.size(dim)).to(at::kLong);
}

// By doubling, which every compiler does in parallel.
Tensor running_sum(const Arguments& a) {
  const int64_t dim = a.dim(1);
  const int64_t size = a.tensor().size(dim);
  const Shape none(a.tensor().dim());
  Value sums = a.value();
  for (int64_t distance = 1; distance < size; distance *= 2) {
    Shape before = none;
    before[dim] = distance;
    const Value earlier = hlo::pad(hlo::slice(sums, dim, 0, size - distance), before, none, none);
    sums = hlo::op("stablehlo.add", {sums, earlier}, sums.type());
  }
  return tensor_of(sums, a.tensor().scalar_type());
}

Tensor shifted(const Arguments& a) { return a.tensor().sub(a.tensor().amax(a.dim(1), true)); }

c10::IValue sorted(const Arguments& a, bool descending, std::optional<int64_t> count) {
  const int64_t dim = c10::maybe_wrap_dim(a.named("dim").toInt(), a.tensor().dim());
  Values both = hlo::sort(a.value(), dim, descending);
  for (Value& value : both) value = hlo::slice(value, dim, 0, count.value_or(a.tensor().size(dim)));
  return c10::ivalue::Tuple::create(tensor_of(both[0], a.tensor().scalar_type()),
                                    tensor_of(both[1]));
}

}  // namespace

Lowerings reduction_lowerings() {
  using A = const Arguments&;
  const Lowering product = [](A a) {
    return tensor_of(hlo::matmul(a.value(0), a.value(1)), a.tensor().scalar_type());
  };
  return {
      {"sum", sum},
      {"mean", mean},
      {"cumsum", running_sum},
      {"count_nonzero",
       [](A a) { return reduced(a, value_of(a.tensor().ne(0)), at::kLong, "add", 0); }},
      {"amax",
       [](A a) {
         return reduced(a, a.value(), at::kFloat, "maximum", -INFINITY)
             .to(a.tensor().scalar_type());
       }},
      {"any", [](A a) { return reduced(a, a.value(), at::kBool, "or", 0); }},
      {"all", [](A a) { return reduced(a, a.value(), at::kBool, "and", 1); }},
      {"argmax", first_largest},
      {"sort", [](A a) { return sorted(a, a.named("descending").toBool(), {}); }},
      {"topk", [](A a) { return sorted(a, a.named("largest").toBool(), a[1].toInt()); }},
      {"mm", product},
      {"bmm", product},
      {"dot", [](A a) { return a.tensor(0).mul(a.tensor(1)).sum(); }},
      {"_softmax",
       [](A a) {
         const Tensor weights = shifted(a).exp();
         return weights.div(weights.sum(a.dim(1), true));
       }},
      {"_log_softmax",
       [](A a) {
         const Tensor x = shifted(a);
         return x.sub(x.exp().sum(a.dim(1), true).log());
       }},
      {"_softmax_backward_data",
       [](A a) {
         const Tensor both = a.tensor(0).mul(a.tensor(1));
         return both.sub(a.tensor(1).mul(both.sum(a.dim(2), true)));
       }},
      {"_log_softmax_backward_data",
       [](A a) { return a.tensor(0).sub(a.tensor(1).exp().mul(a.tensor(0).sum(a.dim(2), true))); }},
  };
}

}  // namespace hone::backends::xla
