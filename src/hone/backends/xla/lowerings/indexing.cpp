#include "hone/backends/xla/lowerings/lowering.h"
#include "hone/base/error.h"

// Indices are never negative here.
namespace hone::backends::xla {
namespace {

Tensor rows_at(const Tensor& x, int64_t dim, const Tensor& index) {
  return tensor_of(hlo::gather_rows(value_of(x.movedim(dim, 0)), value_of(index)), x.scalar_type())
      .movedim(0, dim)
      .clone();
}

Tensor with_rows_at(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& rows,
                    bool adds) {
  const Value all = hlo::scatter_rows(value_of(x.movedim(dim, 0)), value_of(index),
                                      value_of(rows.to(x.scalar_type()).movedim(dim, 0)), adds);
  return tensor_of(all, x.scalar_type()).movedim(0, dim).clone();
}

Tensor only_index(const c10::IValue& list) {
  const auto indices = list.toOptionalTensorList();
  const Tensor index = indices.size() == 1 ? indices.get(0).value_or(Tensor()) : Tensor();
  require(index.defined() && index.dim() == 1 && index.scalar_type() == at::kLong,
          "XLA indexes only by one list of rows");
  return index;
}

// [..., indices, size]: whether each index names each place. With the few indices of a loss or a
// router, comparing divides among devices as gathering does not.
Tensor one_hot(const Arguments& a) {
  const Tensor& x = a.tensor();
  require(a.dim(1) == x.dim() - 1, "XLA gathers and scatters only along the last dimension");
  return a.tensor(2).to(at::kInt).unsqueeze(-1).eq(
      tensor_of(hlo::iota({at::kInt, {x.size(-1)}}, 0)));
}

Tensor gather(const Arguments& a) {
  return a.tensor().unsqueeze(-2).masked_fill(one_hot(a).logical_not(), 0).sum(-1);
}

Tensor scatter(const Arguments& a, bool adds) {
  const Tensor& x = a.tensor();
  if (x.dim() == 1) return with_rows_at(x, 0, a.tensor(2), a.tensor(3), adds);
  const Tensor is_named = one_hot(a);
  const Tensor values = a.tensor(3).unsqueeze(-1).masked_fill(is_named.logical_not(), 0).sum(-2);
  return adds ? x.add(values) : values.where(is_named.any(-2), x);
}

}  // namespace

Lowerings indexing_lowerings() {
  using A = const Arguments&;
  const Lowering put = [](A a) {
    return with_rows_at(a.tensor(), 0, only_index(a[1]), a.tensor(2), a[3].toBool());
  };
  return {
      {"index_select", [](A a) { return rows_at(a.tensor(), a.dim(1), a.tensor(2)); }},
      {"index", [](A a) { return rows_at(a.tensor(), 0, only_index(a[1])); }},
      {"take",
       [](A a) {
         return rows_at(a.tensor().flatten(), 0, a.tensor(1).flatten()).view(a.tensor(1).sizes());
       }},
      {"index_add",
       [](A a) {
         return with_rows_at(a.tensor(), a.dim(1), a.tensor(2), a.tensor(3).mul(a[4].toScalar()),
                             true);
       }},
      {"index_copy",
       [](A a) { return with_rows_at(a.tensor(), a.dim(1), a.tensor(2), a.tensor(3), false); }},
      {"index_fill",
       [](A a) {
         const Tensor rows = rows_at(a.tensor(), a.dim(1), a.tensor(2)).fill_(a[3].toScalar());
         return with_rows_at(a.tensor(), a.dim(1), a.tensor(2), rows, false);
       }},
      {"index_put", put},
      {"_index_put_impl", put},
      {"gather", gather},
      {"scatter", [](A a) { return scatter(a, false); }},
      {"scatter_add", [](A a) { return scatter(a, true); }},
  };
}

}  // namespace hone::backends::xla
