#include <ATen/ExpandUtils.h>
#include <ATen/InferSize.h>
#include <ATen/native/TypeProperties.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <numeric>

#include "hone/backends/xla/lowerings/lowering.h"
#include "hone/backends/xla/runtime.h"
#include "hone/base/error.h"

// Making tensors, moving them between devices, and rearranging their values.
namespace hone::backends::xla {
namespace {

Tensor zeros_on_device(const Shape& shape, at::ScalarType type, Layout layout = {}) {
  return tensor_of(hlo::constant(0, {stored_type(type), shape}), type, std::move(layout));
}

// A gradient or an optimizer's state lies as its weight does.
Tensor new_zeros(const Arguments& a) {
  const Tensor& like = a.tensor();
  const Shape shape = a[1].toIntVector();
  const at::ScalarType type = a.type_or(like.scalar_type());
  if (const c10::IValue& device = a.named("device");
      !device.isNone() && !device.toDevice().is_xla())
    return at::zeros(shape, at::device(device.toDevice()).dtype(type));
  return zeros_on_device(shape, type, like.sizes() == shape ? cell_of(like).layout : Layout());
}

Tensor count_up(const Arguments& a) {
  require(a.named("start").isNone() && a[0].isInt(), "XLA counts only from 0, in whole numbers");
  const at::ScalarType type = a.type_or(at::kLong);
  return tensor_of(hlo::iota({stored_type(type), {a[0].toInt()}}, 0), type);
}

Tensor to_copy(const Arguments& a) {
  const Tensor& x = a.tensor();
  const at::ScalarType type = a.type_or(x.scalar_type());
  const at::Device device = a.named("device").isNone() ? x.device() : a.named("device").toDevice();
  if (!device.is_xla()) return Runtime::get().download(x).to(device, type);
  if (!x.is_xla()) return tensor_of(Runtime::get().upload(x.to(type)), type);
  return tensor_of(value_of(x), type, cell_of(x).layout);
}

Tensor copy_into(const Arguments& a) {
  const Tensor& to = a.tensor(0);
  const Tensor& from = a.tensor(1);
  if (!to.is_xla()) return to.copy_(Runtime::get().download(from));
  assign(to, from.is_xla() ? value_of(from)
                           : Runtime::get().upload(from.to(to.scalar_type()).expand_as(to),
                                                   cell_of(to).layout));
  return to;
}

Tensor reshaped(const Tensor& x, const Shape& shape) {
  return view_of(x, hlo::reshape(value_of(x), shape));
}

Tensor view(const Arguments& a) {
  return reshaped(a.tensor(), at::infer_size(a[1].toIntVector(), a.tensor().numel()));
}

Tensor squeeze(const Arguments& a) {
  const Tensor& x = a.tensor();
  Shape dims = a.dims();
  for (int64_t& dim : dims) dim = c10::maybe_wrap_dim(dim, x.dim());
  Shape shape;
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    if (x.size(dim) != 1 || (!dims.empty() && std::ranges::count(dims, dim) == 0))
      shape.push_back(x.size(dim));
  }
  return reshaped(x, shape);
}

Tensor unsqueeze(const Arguments& a) {
  Shape shape = a.tensor().sizes().vec();
  shape.insert(shape.begin() + c10::maybe_wrap_dim(a[1].toInt(), std::ssize(shape) + 1), 1);
  return reshaped(a.tensor(), shape);
}

Tensor expand(const Arguments& a) {
  const Tensor& x = a.tensor();
  Shape shape = a[1].toIntVector();
  for (int64_t dim = -x.dim(); dim < 0; ++dim) {
    if (int64_t& size = shape.end()[dim]; size == -1) size = x.size(dim);
  }
  return view_of(x, hlo::broadcast(a.value(), shape));
}

Tensor permute(const Arguments& a) {
  Shape order = a[1].toIntVector();
  for (int64_t& dim : order) dim = c10::maybe_wrap_dim(dim, std::ssize(order));
  return view_of(a.tensor(), hlo::transpose(a.value(), order));
}

Tensor swapped(const Tensor& x, int64_t first, int64_t second) {
  Shape order(x.dim());
  std::iota(order.begin(), order.end(), 0);
  if (first != second) std::swap(order[first], order[second]);
  return view_of(x, hlo::transpose(value_of(x), order));
}

// As Python reads the bounds of a slice.
std::pair<int64_t, int64_t> slice_bounds(const c10::IValue& begin, const c10::IValue& end,
                                         int64_t size) {
  const auto bound = [&](int64_t place) {
    return std::clamp<int64_t>(place < 0 ? place + size : place, 0, size);
  };
  const int64_t first = begin.isNone() ? 0 : bound(begin.toInt());
  return {first, end.isNone() ? size : std::max(first, bound(end.toInt()))};
}

Tensor slice(const Arguments& a) {
  const auto [begin, end] = slice_bounds(a[2], a[3], a.tensor().size(a.dim(1)));
  return view_of(a.tensor(), hlo::slice(a.value(), a.dim(1), begin, end, a[4].toInt()));
}

// Zeros of that shape, with x at every `step`th place from `begin` on along `dim`.
Tensor embedded(const Tensor& x, const Shape& shape, int64_t dim, int64_t begin, int64_t step) {
  Shape before(shape.size());
  Shape after = before;
  Shape inner = before;
  before[dim] = begin;
  inner[dim] = step - 1;
  after[dim] = shape[dim] - begin - std::max<int64_t>((x.size(dim) - 1) * step + 1, 0);
  return tensor_of(hlo::pad(value_of(x), before, after, inner), x.scalar_type());
}

Tensor slice_backward(const Arguments& a) {
  const Shape shape = a[1].toIntVector();
  const int64_t dim = a.dim(2);
  return embedded(a.tensor(), shape, dim, slice_bounds(a[3], a[4], shape[dim]).first, a[5].toInt());
}

Tensor select(const Arguments& a) {
  const int64_t dim = a.dim(1);
  return a.tensor().narrow(dim, a[2].toInt(), 1).squeeze(dim);
}

Tensor select_backward(const Arguments& a) {
  const Shape shape = a[1].toIntVector();
  const int64_t dim = c10::maybe_wrap_dim(a[2].toInt(), std::ssize(shape));
  return embedded(a.tensor().unsqueeze(dim), shape, dim,
                  c10::maybe_wrap_dim(a[3].toInt(), shape[dim]), 1);
}

Tensors split_with_sizes(const Arguments& a) {
  Tensors parts;
  int64_t begin = 0;
  for (const int64_t size : a[1].toIntVector())
    parts.push_back(a.tensor().narrow(a.dim(2), std::exchange(begin, begin + size), size));
  return parts;
}

Tensor concatenate(const Arguments& a) {
  const Tensors parts = a[0].toTensorVector();
  const at::ScalarType type = at::native::result_type(parts);
  Values values;
  for (const Tensor& part : parts) values.push_back(hlo::convert(value_of(part), type));
  return tensor_of(hlo::concatenate(values, c10::maybe_wrap_dim(a[1].toInt(), parts[0].dim())),
                   type);
}

Tensor stack(const Arguments& a) {
  Tensors parts = a[0].toTensorVector();
  for (Tensor& part : parts) part = part.unsqueeze(a[1].toInt());
  return at::cat(parts, a[1].toInt());
}

Tensor repeat(const Arguments& a) {
  const Shape counts = a[1].toIntVector();
  require(std::ssize(counts) == a.tensor().dim(),
          "XLA repeats only the dimensions that a tensor has");
  Tensor x = a.tensor();
  for (int64_t dim = 0; dim < x.dim(); ++dim) {
    Shape shape = x.sizes().vec();
    shape.insert(shape.begin() + dim, counts[dim]);
    x = x.unsqueeze(dim).expand(shape).flatten(dim, dim + 1);
  }
  return x.clone();
}

Tensor pad_with_zeros(const Arguments& a) {
  require(a.number(2) == 0, "XLA pads only with zeros");
  const Shape widths = a[1].toIntVector();
  const Shape none(a.tensor().dim());
  Shape before = none;
  Shape after = none;
  for (size_t i = 0; i < widths.size(); ++i)
    (i % 2 == 0 ? before : after)[none.size() - 1 - i / 2] = widths[i];
  return tensor_of(hlo::pad(a.value(), before, after, none), a.tensor().scalar_type());
}

}  // namespace

Lowerings shape_lowerings() {
  using A = const Arguments&;
  const Lowering empty = [](A a) {
    return zeros_on_device(a[0].toIntVector(), a.type_or(at::kFloat));
  };
  return {
      {"empty", empty},
      {"empty_strided", empty},
      {"new_zeros", new_zeros},
      {"arange", count_up},
      {"eye",
       [](A a) {
         const Tensor places = at::arange(a[0].toInt(), at::device(kDevice));
         return places.unsqueeze(1).eq(places).to(a.type_or(at::kFloat));
       }},
      {"fill",
       [](A a) {
         return tensor_of(operand(a[1], a.tensor().scalar_type(), a.tensor().sizes().vec()));
       }},
      {"zero",
       [](A a) { return zeros_on_device(a.tensor().sizes().vec(), a.tensor().scalar_type()); }},
      {"clone",
       [](A a) {
         return tensor_of(a.value(), a.tensor().scalar_type(), cell_of(a.tensor()).layout);
       }},
      {"_to_copy", to_copy},
      {"copy_", copy_into},
      {"_local_scalar_dense", [](A a) { return Runtime::get().download(a.tensor()).item(); }},
      {"alias", [](A a) { return view_of(a.tensor(), a.value()); }},
      {"view", view},
      {"_unsafe_view", view},
      {"_reshape_alias", view},
      {"squeeze", squeeze},
      {"unsqueeze", unsqueeze},
      {"expand", expand},
      {"permute", permute},
      {"transpose", [](A a) { return swapped(a.tensor(), a.dim(1), a.dim(2)); }},
      {"t", [](A a) { return swapped(a.tensor(), 0, a.tensor().dim() / 2); }},
      {"slice", slice},
      {"slice_backward", slice_backward},
      {"select", select},
      {"select_backward", select_backward},
      {"split_with_sizes", split_with_sizes},
      {"cat", concatenate},
      {"stack", stack},
      {"repeat", repeat},
      {"constant_pad_nd", pad_with_zeros},
  };
}

}  // namespace hone::backends::xla
