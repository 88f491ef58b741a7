#include "hone/backends/cpu/kernels/matmul.h"

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "hone/backends/cpu/kernels/blocking.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/error.h"
#include "hone/base/profile.h"

// A thread keeps a block of left rows in its second-level cache and streams the right factor past
// it, a panel at a time, fetching the next panel while it computes. Activations so stay with the
// core that made them, and the weights' trip from memory is hidden.
namespace hone::kernels::cpu {
namespace {

// Up to this many rows, packing a panel costs more than using it saves.
constexpr int64_t kMostDotRows = 2;

// A thread that is done helps with the blocks after its own, up to this many: each look is a miss.
constexpr size_t kMostHelped = 7;

// With fewer panels left, their owner is done before a helper has the left rows in its cache.
constexpr int64_t kFewestSharedPanels = 3;

Upcoming memory_of(const Slice& slice, int64_t col, int64_t cols) {
  if (const auto& codes = slice.term->right_codes) return codes->memory(slice.first, col);
  if (const StoredFactor* packed = slice.term->packed) {
    return packed->memory({slice.first, slice.depth, col, cols});
  }
  const Matrix right = slice.right(col, cols);
  const Matrix runs = right.col_stride == 1 ? right : right.transposed();
  const int64_t size = size_of(runs.type);
  return {static_cast<const char*>(runs.data), runs.cols * size, runs.row_stride * size, runs.rows};
}

Panels panel_of(const Slice& slice, const Block& block, int64_t col, Type precision, Word* spare) {
  const int64_t cols = block.panel_cols(col);
  if (const StoredFactor* packed = slice.term->packed) {
    return packed->panel({slice.first, slice.depth, col, cols, block.rows}, precision, spare);
  }
  return pack_right(slice.right(col, cols), precision, spare);
}

// A pass's factors for one panel.
struct Sum {
  std::vector<Factors> in_words;
  std::vector<Int8Factors> in_int8;
  arena::Scratch<float> whole_panel;  // For results that are narrower.
};

void multiply(Sum& sum, Type precision, const Epilogue& epilogue, const Rows& out,
              const Upcoming& upcoming) {
  const int64_t width = simd().panel_width;
  const auto holds_words = [](const Factors& it) { return it.right.holds_words(); };
  if (sum.in_int8.empty()) {
    simd().multiply(sum.in_words, precision, epilogue, out, upcoming);
  } else if (out.cols == width && std::ranges::all_of(sum.in_words, holds_words)) {
    simd().multiply_int8(sum.in_int8, sum.in_words, precision, epilogue, out, upcoming);
  } else {
    // The loop in 8 bits writes only whole panels.
    const Rows whole{sum.whole_panel.reserve(out.rows * width), out.rows, width, width};
    simd().multiply_int8(sum.in_int8, {}, precision, {epilogue.scale}, whole, upcoming);
    for (int64_t row = 0; epilogue.addend.data != nullptr && row < out.rows; ++row)
      simd().add(epilogue.addend[row], out.cols, whole[row]);
    // With no terms it only applies the epilogue, which AMX's loop is not made for.
    simd().multiply(sum.in_words, sum.in_words.empty() ? Type::kFloat32 : precision,
                    {epilogue.scale, whole, epilogue.bias}, out, {});
  }
}

// The work on one block, as steps that threads take in order: each panel of each pass. Cores differ
// in speed from moment to moment, so equal shares alone would leave the faster ones waiting.
class alignas(64) BlockWork {
 public:
  void assign(const Product& product, std::span<const Pass> passes, const Block& block) {
    product_ = &product;
    passes_ = passes;
    block_ = block;
    panels_ = ceil_div(block.col_end - block.col, simd().panel_width);
  }

  int64_t steps_left() const { return steps() - taken_.load(std::memory_order_relaxed); }

  void take_part(Type precision) {
    thread_local arena::Scratch<Word> scratch;
    thread_local Sum sum;
    // Others may wait for a step that is taken, so what can fail comes first.
    int64_t size = 0;
    for (const Pass& pass : passes_) {
      size = std::max(size, spare_words(pass, precision));
      sum.in_words.reserve(pass.size());
      sum.in_int8.reserve(pass.size());
    }
    Word* const start = scratch.reserve(size);
    sum.whole_panel.reserve(block_.rows * simd().panel_width);

    for (int64_t step = taken_++; step < steps();) {
      const int64_t pass = step / panels_;
      Word* const spare = lay_out_left(passes_[pass], precision, start, sum.in_words);
      while (done_.load(std::memory_order_acquire) < pass * panels_) std::this_thread::yield();
      int64_t count = 0;
      for (; step / panels_ == pass; ++count) {
        const int64_t next = taken_++;
        multiply_panel(step, next, precision, spare, sum);
        step = next;
      }
      done_.fetch_add(count, std::memory_order_release);
    }
  }

 private:
  int64_t steps() const { return panels_ * std::ssize(passes_); }
  int64_t col_of(int64_t step) const { return block_.col + step % panels_ * simd().panel_width; }

  int64_t spare_words(const Pass& pass, Type precision) const {
    int64_t size = 0;
    for (const Slice& slice : pass) {
      if (slice.term->right_codes) continue;
      size += left_size(block_.rows, slice.depth, precision) +
              packed_size(slice.depth, simd().panel_width, precision);
    }
    return size;
  }

  // Returns the part of `spare` that is left for the panels.
  Word* lay_out_left(const Pass& pass, Type precision, Word* spare,
                     std::vector<Factors>& sum) const {
    sum.clear();
    for (const Slice& slice : pass) {
      if (slice.term->right_codes) continue;
      sum.push_back({pack_left(slice.left(block_.row, block_.rows), precision, spare),
                     {},
                     words_for(slice.depth, precision)});
      spare += left_size(block_.rows, slice.depth, precision);
    }
    return spare;
  }

  void multiply_panel(int64_t step, int64_t next, Type precision, Word* spare, Sum& sum) const {
    const Pass& pass = passes_[step / panels_];
    const int64_t col = col_of(step);
    sum.in_int8.clear();
    for (size_t i = 0; const Slice& slice : pass) {
      if (const auto& codes = slice.term->right_codes) {
        const Int8Rows left = slice.term->left_codes.row_range(block_.row, block_.rows);
        sum.in_int8.push_back(codes->times(left, slice.first, col));
      } else {
        sum.in_words[i++].right = panel_of(slice, block_, col, precision, spare);
        spare += packed_size(slice.depth, simd().panel_width, precision);
      }
    }
    Upcoming upcoming;
    if (next < steps()) {
      const int64_t next_col = col_of(next);
      upcoming = memory_of(passes_[next / panels_][0], next_col, block_.panel_cols(next_col));
    }
    const auto part = [&](const Rows& rows) {
      return rows.row_range(block_.row, block_.rows).col_range(col, block_.panel_cols(col));
    };
    const auto& [scale, addend, bias] = product_->epilogue;
    const Rows out = part(product_->out);
    const Epilogue first{scale, part(addend), bias != nullptr ? bias + col : nullptr};
    multiply(sum, precision, step < panels_ ? first : Epilogue{scale, out}, out, upcoming);
  }

  const Product* product_ = nullptr;
  std::span<const Pass> passes_;
  Block block_{};
  int64_t panels_ = 0;
  std::atomic<int64_t> taken_ = 0;
  std::atomic<int64_t> done_ = 0;
};

void multiply_in_blocks(std::span<const Product* const> products, Type precision) {
  struct Placed {
    double place;  // Among its product's blocks, from 0 to 1: a thread gets like parts of each.
    size_t product;
    Block block;
  };
  std::vector<std::vector<Pass>> passes;
  std::vector<Placed> order;
  for (const Product* product : products) {
    const std::vector<Block> blocks = plan_blocks(product->out.rows, product->out.cols, precision);
    for (size_t i = 0; i < blocks.size(); ++i) {
      order.push_back({(i + 0.5) / blocks.size(), passes.size(), blocks[i]});
    }
    passes.push_back(plan_passes(product->terms, precision));
  }
  std::ranges::sort(order, {}, [](const Placed& it) { return std::pair(it.place, it.product); });
  std::vector<BlockWork> works(order.size());
  for (size_t i = 0; i < order.size(); ++i) {
    works[i].assign(*products[order[i].product], passes[order[i].product], order[i].block);
  }

  std::atomic<size_t> begun = 0;
  parallel_tasks(std::ssize(works), [&](int64_t own) {
    ++begun;
    works[own].take_part(precision);
    if (begun < works.size()) return;
    for (size_t i = 1; i <= std::min(works.size() - 1, kMostHelped); ++i) {
      BlockWork& other = works[(own + i) % works.size()];
      if (other.steps_left() >= kFewestSharedPanels) other.take_part(precision);
    }
  });
}

bool suits_dots(const Term& term) {
  return term.left.rows <= kMostDotRows && term.left.col_stride == 1 &&
         term.right.row_stride == 1 && term.packed == nullptr && !term.right_codes;
}

void multiply_by_dots(std::span<const Term> terms, const Rows& out, const Epilogue& epilogue) {
  parallel_ranges(out.cols, terms[0].left.cols, [&](int64_t begin, int64_t end) {
    for (int64_t row = 0; row < out.rows; ++row) {
      for (int64_t col = begin; col < end; ++col) {
        out[row][col] = (epilogue.bias != nullptr ? epilogue.bias[col] : 0) +
                        (epilogue.addend.data != nullptr ? epilogue.addend[row][col] : 0);
      }
      for (const Term& term : terms) {
        simd().add_dots(term.right.col_range(begin, end - begin).transposed(),
                        static_cast<const float*>(term.left.row_range(row, 1).data), epilogue.scale,
                        out[row] + begin);
      }
    }
  });
}

void check_and_count(const Product& product, Type precision) {
  const Rows& out = product.out;
  for (const auto& [left, right, packed, right_codes, left_codes] : product.terms) {
    require(
        left.rows == out.rows && left.cols == right.rows && right.cols == out.cols && left.cols > 0,
        "matmul: [{}, {}] times [{}, {}] is not [{}, {}]", left.rows, left.cols, right.rows,
        right.cols, out.rows, out.cols);
    require(packed == nullptr || packed->serves(precision),
            "matmul: a factor was packed in another precision");
    profile::Zone::count(2.0 * out.rows * out.cols * left.cols,
                         (4.0 * left.rows + size_of(right.type) * right.cols) * left.cols);
  }
  profile::Zone::count(0, 4.0 * out.rows * out.cols);
}

}  // namespace

void matmul(std::span<const Product> products, Type precision) {
  std::vector<const Product*> blocked;
  for (const Product& product : products) {
    if (product.out.rows == 0 || product.out.cols == 0) continue;
    check_and_count(product, precision);
    if (precision == Type::kFloat32 && std::ranges::all_of(product.terms, suits_dots)) {
      multiply_by_dots(product.terms, product.out, product.epilogue);
    } else {
      blocked.push_back(&product);
    }
  }
  multiply_in_blocks(blocked, precision);
}

void matmul(std::span<const Term> terms, Type precision, const Rows& out,
            const Epilogue& epilogue) {
  const Product product{{terms.begin(), terms.end()}, out, epilogue};
  matmul({&product, 1}, precision);
}

void add_column_sums(const Rows& values, float* sums) {
  // Fixed groups of rows: a thread reads the rows that it wrote, and no sum depends on the threads.
  constexpr int64_t kGroup = 128;
  const int64_t groups = ceil_div(values.rows, kGroup);
  const auto buffer = arena::buffer<float>(groups * values.cols);
  const Rows parts{buffer.get(), groups, values.cols, values.cols};
  parallel_ranges(groups, kGroup * values.cols, [&](int64_t begin, int64_t end) {
    std::fill(parts[begin], parts[end], 0.F);
    for (int64_t row = begin * kGroup; row < std::min(end * kGroup, values.rows); ++row) {
      simd().add(values[row], values.cols, parts[row / kGroup]);
    }
  });
  for (int64_t group = 0; group < groups; ++group) simd().add(parts[group], values.cols, sums);
}

}  // namespace hone::kernels::cpu
