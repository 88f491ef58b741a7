#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "hone/backends/cpu/kernels/matrix.h"

// The single-threaded inner loops, compiled once for each instruction set. Blocking and threading
// live in the files beside this one and are compiled once for all.
namespace hone::kernels::cpu {

// Products run on 32-bit words: one number, or in bf16 two that are neighbours along the depth.
using Word = float;

constexpr int64_t numbers_per_word(Type precision) { return precision == Type::kBFloat16 ? 2 : 1; }
constexpr int64_t words_for(int64_t depth, Type precision) {
  return ceil_div(depth, numbers_per_word(precision));
}

// Up to this many rows, as in decoding, a product waits for its right factor. Widening a panel in
// each tile then costs less than a pass that does nothing else.
inline constexpr int64_t kMostStreamingRows = 36;

// The left factor of a product.
struct LeftWords {
  const Word* data = nullptr;
  int64_t row_stride = 0;
  int64_t depth_stride = 1;
};

// How one panel of a quantised weight is read. A word has the codes of one column, along the depth.
struct PanelCoding {
  const float* scales = nullptr;  // [blocks, width]; null for a panel of numbers.
  Quantization kind = Quantization::kNf4;
  int32_t block_bits = 0;  // The logarithm of a block's size.
  int64_t first = 0;       // The place of the first code within its block.
};

// The right factor, cut into panels of `width` columns that are each read front to back.
struct Panels {
  const Word* data = nullptr;
  int64_t width = 0;
  int64_t panel_stride = 0;
  // If not fp32, `data` is one panel of 16-bit numbers, which an fp32 product widens as it goes.
  Type type = Type::kFloat32;
  PanelCoding coding = {};  // A product decodes one panel of the full width as it goes.

  bool holds_words() const { return type == Type::kFloat32 && coding.scales == nullptr; }

  // `col` is a multiple of the width.
  Panels from(int64_t word, int64_t col) const {
    return {data + col / width * panel_stride + word * width, width, panel_stride};
  }
};

struct Factors {
  LeftWords left;
  Panels right;
  int64_t words = 0;
};

// Of kInt8Group codes of a left factor.
struct Int8Scale {
  float scale;
  int32_t correction;  // -128 times their sum, for right factors that are stored with an offset.
};

// The left factor of a product in 8 bits. See ops/int8.h.
struct Int8Rows {
  int8_t* codes = nullptr;
  int64_t stride = 0;
  Int8Scale* scales = nullptr;
  int64_t scales_stride = 0;

  Int8Rows row_range(int64_t first, int64_t /*count*/) const {
    if (codes == nullptr) return {};
    return {codes + first * stride, stride, scales + first * scales_stride, scales_stride};
  }
  // `depth` is a multiple of kInt8Group.
  Int8Rows from(int64_t depth) const {
    return {codes + depth, stride, scales + depth / kInt8Group, scales_stride};
  }
};

struct Int8Factors {
  Int8Rows left;
  const Word* panel;    // Of the full width. A word has four codes along the depth.
  const float* scales;  // Of its columns.
  int64_t depth;        // Whole blocks, within one span.
  // [groups, width], of a panel in 4 bits. Each of its words has four codes in its bytes' lower
  // halves and the next four in their upper ones, and they count as 16 times their values.
  const float* group_scales = nullptr;
};

// out = scale * (sum of products) + addend + bias, where the addend may be `out` itself.
struct Epilogue {
  float scale = 1;
  Rows addend;
  const float* bias = nullptr;
};

// Memory to bring into the second-level cache, a line at a time, while a product computes.
struct Upcoming {
  const char* run = nullptr;
  int64_t run_bytes = 0;
  int64_t run_stride = 0;
  int64_t runs = 0;
};

struct NormRow {
  const float* x;
  const float* weight;
  const float* bias;  // May be null.
  int64_t size;
  NormKind kind;
};

struct NormStatistics {
  float mean;
  float inverse_deviation;
};

struct SoftmaxSummary {
  float max;
  float sum;  // Of exp(x - max).
};

// A block of attention scores, a row for each key and a column for each query, so that a vector
// holds several queries and no sum crosses its lanes. The columns are whole vectors.
struct ScoreBlock {
  Rows scores;
  float scale;       // Positive, and not applied yet.
  int64_t distance;  // How far the first key lies before the first query.
  int64_t window;    // Unless 0, a query sees this many tokens, itself among them.
};

// Room for something shaped like those scores, as a factor in bf16. It has the same stride.
using PairedScores = Word*;

// The backward pass's factors. Those by query pair neighbouring queries, and the last, keys.
struct ScoreFactors {
  PairedScores weights_by_query = nullptr;
  PairedScores grads_by_query = nullptr;
  PairedScores grads_by_key = nullptr;
};

// state = decay * state + the outer products of `writes`, and then each of `reads`. In both, an
// entry without `by_row` ends the list.
struct StateUpdate {
  struct Write {
    const float* by_row = nullptr;
    const float* by_column = nullptr;
  };
  struct Read {
    const float* by_row = nullptr;
    float* sums = nullptr;  // Of each column, with those weights.
  };

  float decay = 1;
  std::array<Write, 2> writes{};
  std::array<Read, 2> reads{};
};

// Products read their factors in whole multiples of this, and the depth is padded with zeros.
struct Grain {
  int64_t rows;
  int64_t words;
};

struct Simd {
  std::string_view name;
  bool native_bf16;
  int64_t lanes;
  int64_t tile_rows;
  int64_t panel_width;
  Grain bf16_grain;
  double int8_speedup;  // Of multiply_int8 over multiply, in the faster of bf16 and fp32.

  Grain grain(Type precision) const {
    return precision == Type::kBFloat16 ? bf16_grain : Grain{tile_rows, 1};
  }

  // Rounds `source` (anything by depth) to words. One of the strides is 1, and that direction is
  // padded with zeros to whole vectors.
  void (*to_words)(const Matrix& source, Type precision, Word* out, int64_t row_stride,
                   int64_t depth_stride);
  // `words` is [rows, words of a depth in bf16], with contiguous columns. Writes that matrix with
  // its rows as the depth, as a panel of the given width.
  void (*transpose_pairs)(const Matrix& words, Word* out, int64_t width);
  void (*multiply)(std::span<const Factors> sum, Type precision, const Epilogue& epilogue,
                   const Rows& out, Upcoming upcoming);
  // out[i] += scale * (row i of `weights`) . x
  void (*add_dots)(const Matrix& weights, const float* x, float scale, float* out);

  // Turns and rounds fp32 rows.
  void (*to_int8_rows)(const Matrix& rows, const Int8Rows& out);
  // The same for one span of a right factor's column, which is overwritten. Returns its scale.
  float (*to_int8_column)(float* x, int64_t depth, int8_t* codes);
  // The same for one group in 4 bits, with a byte for each code.
  float (*to_int4_column)(float* x, int64_t depth, int8_t* codes);
  // Into all of one panel's columns. The panels of `more` hold words.
  void (*multiply_int8)(std::span<const Int8Factors> sum, std::span<const Factors> more,
                        Type precision, const Epilogue& epilogue, const Rows& out,
                        Upcoming upcoming);

  // Writes one block's codes and returns its scale.
  float (*quantize)(Quantization kind, const float* x, int64_t size, uint8_t* codes);
  // The part of `source` that starts at (row, col) and has the shape of `out`.
  void (*expand)(const QuantizedMatrix& source, int64_t row, int64_t col, const Rows& out);
  // From a panel of codes to one of words.
  void (*decode_panel)(const Panels& coded, int64_t depth, Type precision, Word* out);

  NormStatistics (*norm)(const NormRow& row, float eps, float* out);
  void (*normalize)(const NormRow& row, NormStatistics statistics, float* out);
  // Adds to weight_grad unless it is null.
  void (*norm_backward)(const NormRow& row, NormStatistics statistics, const float* out_grad,
                        float* x_grad, float* weight_grad);
  // Turns the pairs (i, i + half) of each head; a sign of -1 turns them back.
  void (*rotate)(const float* x, const float* cos, const float* sin, float sign, int64_t heads,
                 int64_t half, float* out);
  // out = f(x) * up. Without a gate, `up` and `up_grad` are null.
  void (*activate)(Activation kind, const float* x, const float* up, int64_t size, float* out);
  void (*activate_backward)(Activation kind, const float* x, const float* up, const float* out_grad,
                            int64_t size, float* x_grad, float* up_grad);
  void (*dropout)(const float* x, uint64_t key, double rate, int64_t size, bool add, float* out);
  // In place, on one column of `size` rows that each have a key.
  void (*dropout_column)(float* x, const uint64_t* keys, uint32_t column, double rate,
                         int64_t size);

  float (*max_of)(const float* x, int64_t size, float least);
  // x = exp(x - max), where max is at least `least_max`.
  SoftmaxSummary (*exponentiate)(float* x, int64_t size, float least_max);
  // The next keys of a softmax: scores = exp(scale * (scores - maxes)), and 0 for hidden keys.
  // Where a query's maximum rises, its sum and its column of `weighted` shrink to match. Unless
  // `by_key` is null, the results go there instead, with neighbouring keys in pairs.
  void (*attention_weights)(const ScoreBlock& block, float* maxes, float* sums,
                            const Rows& weighted, PairedScores by_key);
  // scores = exp(scale * scores - log_sums); grads = scores * (grads - mean_grads). If `factors`
  // are given, the results go there instead.
  void (*attention_weights_backward)(const ScoreBlock& block, const float* log_sums,
                                     const float* mean_grads, const Rows& grads,
                                     const ScoreFactors& factors);
  // out[i] = (row i of x, rounded to `precision`) . (row i of y)
  void (*row_dots)(const Rows& x, Type precision, const Rows& y, float* out);
  // x = cap * tanh(x / cap). `slopes`, unless null, gets the derivatives.
  void (*soft_cap)(float* x, int64_t size, float cap, float* slopes);

  void (*update_state)(const StateUpdate& update, const Rows& state);

  void (*add_products)(const float* x, const float* y, int64_t size, float* out);
  void (*scale_each)(float* x, int64_t size, const float* factors);
  void (*scale)(float* x, int64_t size, float factor);
  void (*add)(const float* x, int64_t size, float* out);
  void (*add_rows)(const Rows& x, const Rows& out);
  float (*dot)(const float* x, const float* y, int64_t size);

  void (*adamw)(const AdamWStep& step, int64_t size, const float* grad, float* weight, float* mean,
                float* variance);
};

// The instruction sets that this CPU runs, best first.
std::vector<const Simd*> available_simd();

// The best one, or the one that HONE_ISA names.
const Simd& simd();

// For tests. Weights packed before the change cannot be used after it.
void use_simd(const Simd& choice);

}  // namespace hone::kernels::cpu
