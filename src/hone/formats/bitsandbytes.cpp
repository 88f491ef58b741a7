#include "hone/formats/bitsandbytes.h"

#include <ATen/ops/stack.h>

#include <algorithm>
#include <array>
#include <bit>

#include "hone/base/error.h"
#include "hone/base/integers.h"
#include "hone/formats/safetensors.h"
#include "hone/model/json_keys.h"

namespace hone::formats::bitsandbytes {
namespace {

constexpr std::string_view kState = ".quant_state.bitsandbytes__";

Tensor times_block_scales(const Tensor& values, const Tensor& scales, int64_t block_size) {
  return values.mul(scales.repeat_interleave(block_size).slice(0, 0, values.numel()));
}

// Takes the tensors of one weight.
class PackedReader {
 public:
  PackedReader(NamedTensors& tensors, std::string weight, const std::string& origin)
      : tensors_(tensors), weight_(std::move(weight)), origin_(origin) {}

  PackedMatrix read(const std::string& state_ending) {
    model::JsonKeys state = read_state(state_ending);
    const std::string kind = state.text("quant_type", "");
    if (kind != "nf4" && kind != "fp4")
      state.refuse("quant_type", "only nf4 and fp4 are supported");
    const std::vector<double> shape = state.numbers("shape", 2);
    if (std::ranges::min(shape) < 1 || std::ranges::max(shape) > 0x1p24) refuse("");
    const std::string type = state.text("dtype", "float32");
    PackedMatrix matrix{static_cast<int64_t>(shape[0]), static_cast<int64_t>(shape[1]),
                        read_block_size(state, "blocksize"), kind == "nf4"};
    if (type != "float32") matrix.type = type == "float16" ? at::kHalf : at::kBFloat16;
    const int64_t size = matrix.rows * matrix.cols;
    matrix.codes = take_bytes("", ceil_div(size, 2));
    matrix.levels = take_floats(".quant_map", 16);
    matrix.scales = read_scales(state, ceil_div(size, matrix.block_size));
    state.refuse_unread();
    return matrix;
  }

 private:
  [[noreturn]] void refuse(const std::string& ending) const {
    throw InputError(
        "{}: {}{} is missing or does not fit the weight's 4-bit state; save the model again",
        origin_, weight_, ending);
  }

  Tensor take(const std::string& ending) {
    const auto entry = tensors_.extract(weight_ + ending);
    if (entry.empty()) refuse(ending);
    return entry.mapped().flatten();
  }

  // bnb_4bit_quant_storage lets the codes pass for another type.
  Tensor take_bytes(const std::string& ending, int64_t count) {
    Tensor bytes = take(ending).view(at::kByte);
    if (bytes.numel() != count) refuse(ending);
    return bytes;
  }

  Tensor take_floats(const std::string& ending, int64_t count) {
    const Tensor values = take(ending);
    if (!values.is_floating_point() || values.numel() != count) refuse(ending);
    return values.to(at::kFloat);
  }

  // A JSON object, stored as its bytes.
  model::JsonKeys read_state(const std::string& ending) {
    const Tensor bytes = take(ending);
    const std::string origin = fmt::format("{}: {}{}", origin_, weight_, ending);
    Json state = parse_json(
        std::string(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()), origin);
    if (!state.is_object()) refuse(ending);
    return {std::move(state), origin};
  }

  static int64_t read_block_size(model::JsonKeys& state, const std::string& key) {
    const int64_t size = state.size(key, 0, 4096);
    if (size < 16 || !std::has_single_bit(static_cast<uint64_t>(size)))
      state.refuse(key, "use a power of two from 16 to 4096");
    return size;
  }

  // Double quantisation stores the scales, less their mean, in 8 bits with scales of their own.
  Tensor read_scales(model::JsonKeys& state, int64_t blocks) {
    if (!state.has("nested_blocksize")) return take_floats(".absmax", blocks);
    state.skip({"nested_dtype"});
    const int64_t block_size = read_block_size(state, "nested_blocksize");
    const Tensor levels =
        take_floats(".nested_quant_map", 256).take(take_bytes(".absmax", blocks).to(at::kLong));
    const Tensor scales = take_floats(".nested_absmax", ceil_div(blocks, block_size));
    return times_block_scales(levels, scales, block_size).add(state.number("nested_offset", 0));
  }

  NamedTensors& tensors_;
  std::string weight_;
  const std::string& origin_;
};

}  // namespace

Tensor PackedMatrix::expanded() const {
  const Tensor both = at::stack({codes.bitwise_right_shift(4), codes.bitwise_and(15)}, 1);
  const Tensor values = levels.index_select(0, both.view(-1).slice(0, 0, rows * cols).to(at::kInt));
  return times_block_scales(values, scales, block_size).view({rows, cols}).to(type);
}

ops::QuantizedWeight PackedMatrix::parts() const {
  // Copies, since the kernels read whole vectors, which could reach past the end of the file.
  ops::QuantizedWeight own{ops::Quantization::kNf4, rows,          cols, block_size,
                           codes.clone(),           scales.clone()};
  model::evict(codes);
  return own;
}

bool is_state(const std::string& name) {
  constexpr std::array kEndings = {".absmax", ".quant_map", ".nested_absmax", ".nested_quant_map"};
  return name.find(kState) != std::string::npos ||
         std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

std::map<std::string, PackedMatrix> take_packed(NamedTensors& tensors, const std::string& origin) {
  std::vector<std::string> states;
  for (const auto& [name, tensor] : tensors) {
    if (name.find(kState) != std::string::npos) states.push_back(name);
  }
  std::map<std::string, PackedMatrix> packed;
  for (const std::string& state : states) {
    const std::string weight = state.substr(0, state.find(kState));
    packed[weight] = PackedReader(tensors, weight, origin).read(state.substr(weight.size()));
  }
  return packed;
}

}  // namespace hone::formats::bitsandbytes
