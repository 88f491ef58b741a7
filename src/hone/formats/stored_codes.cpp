#include "hone/formats/stored_codes.h"

#include <algorithm>
#include <array>

#include "hone/base/error.h"
#include "hone/base/integers.h"
#include "hone/model/expert_stacks.h"
#include "hone/model/weights.h"
#include "hone/ops/host_tensors.h"

namespace hone::formats {

namespace {

constexpr std::string_view kMxfp4Codes = "_blocks";

// `scales` is [blocks down, blocks across], and `block` has the size of one.
model::LazyTensor scaled_blocks(const Tensor& codes, const Tensor& scales,
                                const std::vector<int64_t>& block, at::ScalarType type) {
  return {codes.sizes().vec(), type, [=] {
            const Tensor by_column =
                scales.to(at::kFloat).repeat_interleave(block[1], 1).slice(1, 0, codes.size(1));
            Tensor values = codes.new_empty(codes.sizes(), type);
            for (int64_t first = 0; first < codes.size(0); first += block[0]) {
              values.slice(0, first, first + block[0])
                  .copy_(codes.slice(0, first, first + block[0])
                             .to(at::kFloat)
                             .mul_(by_column[first / block[0]]));
            }
            model::evict(codes);
            return values;
          }};
}

// `codes` is [out, in / 32, 16] and has two values in a byte, the first in its lower half. Each 32
// values share a power of two. bf16 holds the results exactly.
Tensor expand_mxfp4(const Tensor& codes, const Tensor& exponents) {
  constexpr std::array<float, 16> kLevels = {0,    0.5,  1,  1.5,  2,  3,  4,  6,
                                             -0.F, -0.5, -1, -1.5, -2, -3, -4, -6};
  std::vector<float> pairs;
  for (int byte = 0; byte < 256; ++byte)
    pairs.insert(pairs.end(), {kLevels[byte % 16], kLevels[byte / 16]});
  const Tensor values = ops::float_tensor(pairs)
                            .to(at::kBFloat16)
                            .view(at::kInt)
                            .index_select(0, codes.flatten().to(at::kInt))
                            .view(at::kBFloat16)
                            .view({codes.size(0), -1, 32});
  values.mul_(exponents.to(at::kFloat).sub(127).exp2().to(at::kBFloat16).unsqueeze(2));
  model::evict(codes);
  return values.flatten(1);
}

class CodeReader {
 public:
  CodeReader(const model::Architecture& architecture, NamedTensors tensors,
             const std::string& origin)
      : architecture_(architecture), tensors_(std::move(tensors)), origin_(origin) {}

  model::LazyTensors run() {
    for (const auto& [name, tensor] : NamedTensors(tensors_)) {
      const std::string module = name.substr(0, name.rfind('.'));
      if (name.ends_with(kMxfp4Codes)) {
        add_mxfp4(expanded_name(name));
      } else if (tensor.is_floating_point() && tensor.element_size() == 1) {
        add_fp8(name, module);
      } else if (tensor.scalar_type() == at::kChar && tensors_.contains(module + ".SCB")) {
        add_int8(name, module);
      }
    }
    for (const auto& [name, tensor] : tensors_) expanded_[name] = model::LazyTensor::of(tensor);
    return std::move(expanded_);
  }

 private:
  // Undefined if it is not there.
  Tensor take(const std::string& name) {
    const auto entry = tensors_.extract(name);
    return entry ? entry.mapped() : Tensor();
  }

  [[noreturn]] void refuse(const std::string& name) const {
    throw InputError("{}: the scales of {} are missing or do not fit it; save the model again",
                     origin_, name);
  }

  // One scale for all of it, for each row, or for each block.
  void add_fp8(const std::string& name, const std::string& module) {
    const Tensor codes = take(name);
    Tensor scales = take(name + "_scale_inv");
    if (!scales.defined()) scales = take(name + "_scale");
    for (const char* of_activations : {".input_scale", ".activation_scale"})
      take(module + of_activations);
    if (!scales.defined() || codes.dim() != 2 || codes.numel() == 0 || scales.dim() > 2 ||
        scales.numel() == 0)
      refuse(name);
    if (scales.dim() < 2) scales = scales.reshape({-1, 1});
    std::vector<int64_t> block = architecture_.stored.fp8_block;
    if (block.empty() || scales.numel() == 1)
      block = {codes.size(0) / scales.size(0), codes.size(1) / scales.size(1)};
    for (const int dim : {0, 1}) {
      if (block[dim] == 0 || ceil_div(codes.size(dim), block[dim]) != scales.size(dim))
        refuse(name);
      block[dim] = std::min(block[dim], codes.size(dim));
    }
    expanded_[name] = scaled_blocks(codes, scales, block, stated_type(architecture_));
  }

  void add_int8(const std::string& name, const std::string& module) {
    const Tensor codes = take(name);
    const Tensor largest = take(module + ".SCB");
    const Tensor format = take(module + ".weight_format");
    const bool is_by_rows = !format.defined() || !format.any().item<bool>();
    if (codes.dim() != 2 || largest.numel() != codes.size(0) || !is_by_rows) refuse(name);
    const bool is_transposed = architecture_.transposed_weights;
    const at::ScalarType type = stated_type(architecture_);
    expanded_[name] = {(is_transposed ? codes.t() : codes).sizes().vec(), type, [=] {
                         const Tensor values =
                             codes.mul(largest.reshape({-1, 1}).to(at::kFloat).div(127)).to(type);
                         model::evict(codes);
                         return is_transposed ? values.t().contiguous() : values;
                       }};
  }

  void add_mxfp4(const std::string& stack) {
    const Tensor codes = take(stack + std::string(kMxfp4Codes));
    const Tensor exponents = take(stack + "_scales");
    if (!exponents.defined() || codes.dim() != 4 || codes.size(0) != architecture_.experts ||
        codes.size(3) != 16 || codes.sizes().slice(0, 3) != exponents.sizes() ||
        codes.scalar_type() != at::kByte || exponents.scalar_type() != at::kByte ||
        stack.find('.') == std::string::npos)
      refuse(stack);
    for (int64_t expert = 0; expert < codes.size(0); ++expert) {
      expanded_[model::module_in_stack(stack, expert) + ".weight"] = {
          {codes.size(1), 32 * codes.size(2)}, at::kBFloat16, [=] {
            return expand_mxfp4(codes[expert], exponents[expert]);
          }};
    }
  }

  const model::Architecture& architecture_;
  NamedTensors tensors_;  // Those that have no place yet.
  const std::string& origin_;
  model::LazyTensors expanded_;
};

}  // namespace

model::LazyTensors expand_codes(const model::Architecture& architecture, NamedTensors tensors,
                                const std::string& origin) {
  return CodeReader(architecture, std::move(tensors), origin).run();
}

std::string expanded_name(const std::string& name) {
  constexpr std::array kScales = {"weight_scale_inv",  "weight_scale", ".input_scale",
                                  ".activation_scale", ".SCB",         ".weight_format",
                                  "_proj_scales"};
  if (std::ranges::any_of(kScales, [&](const char* ending) { return name.ends_with(ending); }))
    return {};
  return name.substr(0, name.size() - (name.ends_with(kMxfp4Codes) ? kMxfp4Codes.size() : 0));
}

}  // namespace hone::formats
