#include "hone/formats/gguf/mix.h"

#include <array>

#include "hone/base/error.h"

namespace hone::formats::gguf {
namespace {

constexpr auto kFileTypes = std::to_array<FileType>({{"f32", Type::kF32, 0},
                                                     {"f16", Type::kF16, 1},
                                                     {"bf16", Type::kBF16, 32},
                                                     {"q8_0", Type::kQ8, 7},
                                                     {"q4_0", Type::kQ4, 2},
                                                     {"q4_k_m", Type::kQ4K, 15},
                                                     {"q5_k_m", Type::kQ5K, 17},
                                                     {"q6_k", Type::kQ6K, 18}});

bool is_part(const FileMatrix& matrix, std::string_view part) {
  return matrix.name.find(part) != std::string::npos;
}

bool makes_values(const FileMatrix& matrix) {
  return is_part(matrix, "attn_v.") || is_part(matrix, "attn_qkv.") ||
         is_part(matrix, "attn_kv_b.");
}

// The first and the last eighth, and every third between them.
bool is_sensitive(int64_t index, int64_t count) {
  return index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
}

// For rows that are not whole blocks, the next type up with smaller ones.
Type fitted(Type type, int64_t row_size) {
  if (row_size % block_size(type) == 0) return type;
  if (row_size % block_size(Type::kQ8) != 0) return Type::kF16;
  if (type == Type::kQ4K) return Type::kQ5;
  return type == Type::kQ5K ? Type::kQ5Offset : Type::kQ8;
}

class TypeChooser {
 public:
  TypeChooser(std::span<const FileMatrix> matrices, Type usual, const model::Architecture& a,
              const Family& family)
      : usual_(usual),
        a_(a),
        is_medium_(usual == Type::kQ4K || usual == Type::kQ5K),
        is_falcon_(family.is({"falcon"})),
        head_(std::ranges::count(matrices, "output.weight", &FileMatrix::name) > 0
                  ? "output.weight"
                  : "token_embd.weight"),
        all_values_(std::ranges::count_if(matrices, makes_values)) {}

  Type next(const FileMatrix& matrix) {
    if (matrix.name == head_ || (head_ == "token_embd.weight" && is_part(matrix, "token_embd."))) {
      const bool fits = matrix.row_size % block_size(usual_) == 0;
      return is_falcon_ || !fits || usual_ == Type::kQ8 ? Type::kQ8 : Type::kQ6K;
    }
    if (makes_values(matrix)) return of_values();
    if (is_part(matrix, "ffn_down")) return of_mlp_output(std::stoll(matrix.name.substr(4)));
    if (a_.experts != 8) return usual_;
    if (is_part(matrix, "attn_k.")) return Type::kQ8;
    return is_part(matrix, "attn_output.") && usual_ == Type::kQ4K ? Type::kQ5K : usual_;
  }

 private:
  // With eight experts, or at 70B, the values are so small a part that more bits cost nothing.
  Type of_values() {
    const bool gets_more = is_sensitive(values_++, all_values_) && is_medium_;
    if (a_.experts == 8) return Type::kQ8;
    if (gets_more) return Type::kQ6K;
    const bool is_70b = a_.layers == 80 && a_.heads != a_.layer_kinds[0].kv_heads;
    return is_70b && usual_ == Type::kQ4K ? Type::kQ5K : usual_;
  }

  Type of_mlp_output(int64_t layer) const {
    if (is_falcon_ && usual_ == Type::kQ4K) {
      if (layer < a_.layers / 16) return Type::kQ6K;
      return is_sensitive(layer, a_.layers) ? Type::kQ5K : usual_;
    }
    return is_medium_ && is_sensitive(layer, a_.layers) ? Type::kQ6K : usual_;
  }

  Type usual_;
  const model::Architecture& a_;
  bool is_medium_;
  bool is_falcon_;
  std::string head_;
  int64_t all_values_;
  int64_t values_ = 0;
};

}  // namespace

const FileType& file_type(std::string_view name) {
  const auto* found = std::ranges::find(kFileTypes, name, &FileType::name);
  require(found != kFileTypes.end(), "GGUF has no type {}", name);
  return *found;
}

std::vector<Type> mix_types(std::span<const FileMatrix> matrices, Type usual,
                            const model::Architecture& architecture, const Family& family) {
  TypeChooser chooser(matrices, usual, architecture, family);
  std::vector<Type> types;
  for (const FileMatrix& matrix : matrices)
    types.push_back(block_size(usual) == 1 ? usual : fitted(chooser.next(matrix), matrix.row_size));
  return types;
}

}  // namespace hone::formats::gguf
