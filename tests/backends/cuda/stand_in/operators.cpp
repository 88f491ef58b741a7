// ATen's operators, which are computed on copies.
#include <ATen/EmptyTensor.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/native/GroupedMMUtils.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/view_native.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include <algorithm>

#include "device.h"

namespace hone::testing {
namespace {

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

using Type = std::optional<at::ScalarType>;
using Layout = std::optional<at::Layout>;
using Place = std::optional<at::Device>;

Tensor empty(at::IntArrayRef sizes, Type type, Layout /*layout*/, Place /*device*/,
             std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &Memory::instance(), kKeys, type.value_or(at::kFloat),
                                   format);
}

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, Type type, Layout /*layout*/,
                     Place /*device*/, std::optional<bool> /*pinned*/) {
  return at::detail::empty_strided_generic(sizes, strides, &Memory::instance(), kKeys,
                                           type.value_or(at::kFloat));
}

const Tensor& resize(const Tensor& tensor, at::IntArrayRef sizes,
                     std::optional<at::MemoryFormat> /*format*/) {
  if (tensor.sizes() != sizes) {
    c10::TensorImpl* inner = tensor.unsafeGetTensorImpl();
    inner->set_storage_keep_dtype(tensor.new_empty(sizes).storage());
    inner->set_sizes_contiguous(sizes);
  }
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): ATen's signature.
}

Tensor on_cpu(const Tensor& x) { return Memory::instance().on_cpu(x); }

int operators_under_way = 0;  // Their copies stand for work on the GPU.

// A blocking copy waits in either direction.
Tensor copy_from(const Tensor& from, const Tensor& to, bool non_blocking) {
  if (to.numel() == 0) return to;
  const auto copy = [=] { on_cpu(to).copy_(on_cpu(from)); };
  if (operators_under_way == 0 && (to.is_cpu() || (from.is_cpu() && !non_blocking))) note_wait();
  TORCH_CHECK(!is_capturing() || !from.is_cpu() || operators_under_way > 0, "an upload in a graph");
  operators_under_way > 0 || to.is_cpu() ? copy() : launch("copy", bytes_of({from, to}), copy);
  return to;
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  return copy_from(from, to.resize_(from.sizes()), false);
}

void compute_on_copies(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  Tensors tensors;
  Tensors written;
  for (size_t i = 0;
       const c10::IValue& value : torch::jit::last(*stack, schema.arguments().size())) {
    if (value.isTensor()) tensors.push_back(value.toTensor());
    if (value.isTensorList())
      std::ranges::copy(value.toTensorVector(), std::back_inserter(tensors));
    const c10::AliasInfo* alias = schema.arguments()[i++].alias_info();
    if (alias != nullptr && alias->isWrite()) written.push_back(value.toTensor());
  }
  for (const Tensor& x : tensors)
    TORCH_CHECK(!x.defined() || !x.is_cpu() || x.dim() == 0, schema.name(), " mixes two devices");
  if (op.hasTag(at::Tag::data_dependent_output) || schema.name() == "aten::nonzero" ||
      schema.name() == "aten::masked_select")
    note_wait();
  const auto compute = [op](torch::jit::Stack arguments) {
    ++operators_under_way;
    const auto done = c10::make_scope_exit([] { --operators_under_way; });
    at::native::cpu_fallback(op, &arguments, /*error_on_views=*/true);
    return arguments;
  };
  const torch::jit::Stack arguments = torch::jit::pop(*stack, schema.arguments().size());
  const bool gives_new = written.empty() || operators_under_way > 0;
  const torch::jit::Stack results =
      gives_new ? compute(arguments) : torch::jit::Stack(written.begin(), written.end());
  stack->insert(stack->end(), results.begin(), results.end());
  if (operators_under_way > 0) return;
  launch(schema.name(), bytes_of(tensors), [=, is_done = gives_new && !is_capturing()] {
    if (is_done) return;
    const torch::jit::Stack again = compute(arguments);
    for (size_t i = 0; gives_new && i < again.size(); ++i)
      on_cpu(results[i].toTensor()).copy_(on_cpu(again[i].toTensor()));
  });
}

Tensor in_fp32(const Tensor& x) { return on_cpu(x).to(at::kFloat); }

// It reads only the rows that it gives.
Tensor index_select(const Tensor& x, int64_t dim, const Tensor& index) {
  TORCH_CHECK(!x.is_cpu() && !index.is_cpu(), "index_select mixes two devices");
  std::vector<int64_t> sizes = x.sizes().vec();
  sizes[c10::maybe_wrap_dim(dim, x.dim())] = index.numel();
  Tensor out = x.new_empty(sizes);
  launch("index_select", bytes_of({out, out}),
         [=] { on_cpu(out).copy_(on_cpu(x).index_select(dim, on_cpu(index))); });
  return out;
}

// What follows is as libtorch's source has the operators that only CUDA has.
void multiply_wide(const Tensor& left, const Tensor& right, const Tensor& out, const Tensor& plus) {
  TORCH_CHECK(left.scalar_type() == right.scalar_type() && left.element_size() == 2 &&
              out.scalar_type() == at::kFloat && !left.is_cpu() && !right.is_cpu());
  launch("product", bytes_of({left, right, out, plus}), [=] {
    const Tensor product = in_fp32(left).matmul(in_fp32(right));
    TORCH_CHECK(product.sizes() == out.sizes());
    on_cpu(out).copy_(plus.defined() ? product.add(in_fp32(plus)) : product);
  });
}

Tensor& mm_wide(const Tensor& left, const Tensor& right, at::ScalarType /*type*/, Tensor& out) {
  multiply_wide(left, right, out, {});
  return out;
}

Tensor& addmm_wide(const Tensor& plus, const Tensor& left, const Tensor& right,
                   at::ScalarType /*type*/, const at::Scalar& beta, const at::Scalar& alpha,
                   Tensor& out) {
  TORCH_CHECK(beta.equal(1) && alpha.equal(1));
  multiply_wide(left, right, out, plus);
  return out;
}

Tensor bmm_wide(const Tensor& left, const Tensor& right, at::ScalarType type) {
  Tensor out = left.new_empty({left.size(0), left.size(1), right.size(2)}, type);
  multiply_wide(left, right, out, {});
  return out;
}

// With two matrices, the groups divide the sums. That dimension may then not be the contiguous one,
// and a group without rows leaves its result as it was.
Tensor grouped_mm(const Tensor& left, const Tensor& right, const std::optional<Tensor>& ends,
                  const std::optional<Tensor>& bias, Type type) {
  at::native::_grouped_mm_validate_inputs(left, right, ends, bias, type);
  const bool divides_sums = right.dim() == 2;
  TORCH_CHECK(left.scalar_type() == at::kBFloat16 && right.scalar_type() == at::kBFloat16 &&
              ends.has_value() && (!divides_sums || (left.stride(0) == 1 && right.stride(1) == 1)));
  Tensor out = at::native::create_grouped_gemm_output_tensor(left, right, ends, at::kBFloat16);
  launch("grouped product", bytes_of({left, right, out}), [=] {
    const Tensor a = in_fp32(left);
    const Tensor b = in_fp32(right);
    for (int64_t group = 0, begin = 0; group < ends->numel(); ++group) {
      const auto end = on_cpu(*ends)[group].item<int64_t>();
      if (!divides_sums) {
        on_cpu(out).slice(0, begin, end).copy_(a.slice(0, begin, end).mm(b[group]));
      } else if (end > begin) {
        on_cpu(out)[group].copy_(a.slice(1, begin, end).mm(b.slice(0, begin, end)));
      }
      begin = end;
    }
  });
  return out;
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, operators) {
  operators.impl("empty.memory_format", empty);
  operators.impl("empty_strided", empty_strided);
  operators.impl("resize_", resize);
  operators.impl("_copy_from", copy_from);
  operators.impl("_copy_from_and_resize", copy_and_resize);
  operators.impl("as_strided", at::native::as_strided_tensorimpl);
  operators.impl("view", at::native::view);
  operators.impl("_reshape_alias", at::native::_reshape_alias);
  operators.impl("index_select", index_select);
  operators.impl("mm.dtype_out", mm_wide);
  operators.impl("addmm.dtype_out", addmm_wide);
  operators.impl("bmm.dtype", bmm_wide);
  operators.impl("_grouped_mm", grouped_mm);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, operators) {
  operators.fallback(torch::CppFunction::makeFromBoxedFunction<compute_on_copies>());
}

}  // namespace
}  // namespace hone::testing
