#include "hone/backends/cpu/kernels/matmul.h"

#include <sys/mman.h>

#include <deque>
#include <optional>
#include <utility>

#include "backends/cpu/numbers.h"
#include "backends/cpu/support.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/error.h"

namespace hone::testing {
namespace {

namespace cpu = kernels::cpu;
using kernels::Rows;

// A sum of products with a random layout for each factor and a random epilogue.
class Problem {
 public:
  Problem(Draws& draws, int64_t rows, int64_t cols, const std::vector<int64_t>& depths,
          Type precision)
      : precision_(precision),
        addend_(draws, rows, cols),
        bias_(draws, 1, cols),
        scale_(draws.chance() ? 1 : draws.value()),
        biased_(draws.chance()),
        adds_(draws.chance()),
        in_place_(draws.chance()) {
    for (const int64_t depth : depths) {
      const int64_t to_whole_pages = round_up(depth, 1024) - depth;
      const Grid& left = lefts_.emplace_back(
          draws, rows, depth,
          Grid::Layout{Type::kFloat32, draws.one_of({0, 5, to_whole_pages}), draws.below(3) == 0});
      const Grid& right = rights_.emplace_back(
          draws, depth, cols,
          Grid::Layout{kTypes[draws.below(3)], draws.one_of({0, 7}), draws.chance()});
      poison_arena();
      cpu::Term& term = terms_.emplace_back(left.matrix(), right.matrix());
      const int64_t form = draws.below(4);
      if (form == 0) term.packed = &packed_.emplace_back(term.right, precision);
      if (form == 1)
        term.packed = &packed_.emplace_back(term.right.transposed(), precision).transposed();
    }
  }

  Grid blank() const { return addend_; }

  cpu::Product product(Grid& out) {
    const Rows addend = in_place_ ? out.rows() : addend_.rows();
    return {terms_,
            out.rows(),
            {scale_, adds_ ? addend : Rows{}, biased_ ? bias_.rows().data : nullptr}};
  }

  Grid solve() {
    Grid out = blank();
    const auto [terms, rows, epilogue] = product(out);
    cpu::matmul(terms, precision_, rows, epilogue);
    return out;
  }

  // Only the fp32 sum may differ from a loop in fp64 over the rounded factors.
  ::testing::AssertionResult is_solved_by(const Grid& out) const {
    if (!out.is_intact()) return ::testing::AssertionFailure() << "NaN, or a write out of bounds";
    const int64_t cols = out.matrix().cols;
    std::vector<Sum> sums(out.matrix().rows * cols);
    for (size_t i = 0; i < terms_.size(); ++i) add_term(i, sums);
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      Sum& sum = sums[i];
      sum.add(adds_ ? addend_.at(i / cols, i % cols) : 0);
      sum.add(biased_ ? bias_.at(0, i % cols) : 0);
      const float actual = out.at(i / cols, i % cols);
      if (std::abs(actual - sum.value) > 4 * epsilon_of(Type::kFloat32) * sum.magnitude) {
        return ::testing::AssertionFailure()
               << "[" << i / cols << ", " << i % cols << "] is " << actual << ", not " << sum.value;
      }
    }
    return ::testing::AssertionSuccess();
  }

 private:
  struct Sum {
    double value = 0;
    double magnitude = 0;

    void add(double term) {
      value += term;
      magnitude += std::abs(term);
    }
  };

  void add_term(size_t term, std::vector<Sum>& sums) const {
    const std::vector<double> left = lefts_[term].rounded(precision_);
    const std::vector<double> right = rights_[term].rounded(precision_);
    const int64_t depth = terms_[term].right.rows;
    const int64_t cols = terms_[term].right.cols;
    for (int64_t i = 0; i < std::ssize(left); ++i) {
      Sum* row = &sums[i / depth * cols];
      const double* factors = &right[i % depth * cols];
      const double factor = scale_ * left[i];
      for (int64_t col = 0; col < cols; ++col) row[col].add(factor * factors[col]);
    }
  }

  Type precision_;
  Grid addend_;
  Grid bias_;
  float scale_;
  bool biased_;
  bool adds_;
  bool in_place_;
  std::deque<Grid> lefts_;
  std::deque<Grid> rights_;
  std::deque<cpu::PackedMatrix> packed_;
  std::vector<cpu::Term> terms_;
};

// Address space of which only the touched pages cost memory.
class SparseFloats {
 public:
  explicit SparseFloats(int64_t count)
      : bytes_(count * sizeof(float)),
        data_(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    require(data_ != MAP_FAILED, "cannot map {} bytes", bytes_);
  }
  SparseFloats(const SparseFloats&) = delete;
  SparseFloats& operator=(const SparseFloats&) = delete;
  ~SparseFloats() { munmap(data_, bytes_); }

  float* data() const { return static_cast<float*>(data_); }

 private:
  size_t bytes_;
  void* data_;
};

class Matmul : public KernelTest {};

TEST_P(Matmul, EqualsALoopInDoublePrecision) {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    Draws draws(seed);
    // Sizes around the vectors, tiles and panels; one of them also around the blocks or passes.
    const auto small = [&] {
      return draws.chance() ? draws.one_of({1, 2, 16, 31, 32, 33, 64, 65}) : 1 + draws.below(70);
    };
    int64_t rows = draws.below(4) == 0 ? 1 + draws.below(2) : small();
    int64_t cols = small();
    std::vector<int64_t> depths(draws.one_of({1, 1, 2, 3}));
    for (int64_t& depth : depths) depth = small();
    if (seed % 10 == 0) rows = draws.one_of({107, 108, 215, 216, 433});
    if (seed % 10 == 1) cols = draws.one_of({127, 128, 129, 257});
    if (seed % 10 == 2) depths.front() = draws.one_of({607, 608, 609, 1024, 1216, 1217});
    if (seed % 10 == 3) depths.back() = draws.one_of({576, 609, 1215, 2433});
    Problem problem(draws, rows, cols, depths, precision());
    ASSERT_TRUE(problem.is_solved_by(problem.solve())) << "seed " << seed;
  }
}

TEST_P(Matmul, GivesTheSameBitsOnAnyThreads) {
  const std::array<std::array<int64_t, 3>, 5> shapes = {
      {{1, 301, 130}, {2, 203, 200}, {13, 259, 1300}, {701, 33, 40}, {200, 70, 9}}};
  Draws draws(1);
  for (const auto& [rows, cols, depth] : shapes) {
    Problem problem(draws, rows, cols, {depth, 8}, precision());
    cpu::set_thread_count(1);
    const Grid first = problem.solve();
    for (const int threads : {2, 3, 7, 1}) {
      cpu::set_thread_count(threads);
      poison_arena();
      EXPECT_TRUE(problem.solve().same_bits(first)) << rows << " rows, " << threads << " threads";
    }
  }
}

// One is far larger and deeper, so the threads that end first help with its passes.
TEST_P(Matmul, GivesTheSameBitsTogetherAsAlone) {
  const std::array<std::array<int64_t, 3>, 4> shapes = {
      {{60, 700, 2500}, {8, 16, 40}, {1, 90, 70}, {200, 20, 9}}};
  Draws draws(4);
  std::deque<Problem> problems;
  std::vector<Grid> alone;
  alone.reserve(shapes.size());
  cpu::set_thread_count(1);
  for (const auto& [rows, cols, depth] : shapes) {
    alone.push_back(
        problems.emplace_back(draws, rows, cols, std::vector<int64_t>{depth}, precision()).solve());
  }
  for (const int threads : {2, 3, 7, 1}) {
    cpu::set_thread_count(threads);
    std::deque<Grid> outs;
    std::vector<cpu::Product> products;
    products.reserve(problems.size());
    for (Problem& problem : problems) {
      products.push_back(problem.product(outs.emplace_back(problem.blank())));
    }
    cpu::matmul(products, precision());
    for (size_t i = 0; i < outs.size(); ++i) {
      EXPECT_TRUE(outs[i].same_bits(alone[i])) << "product " << i << ", " << threads << " threads";
    }
  }
}

TEST_P(Matmul, DecodesARowAlikeOnAnyThreads) {
  Draws draws(2);
  const Grid x(draws, 1, 333);
  for (const Type type : kTypes) {
    const Grid weight(draws, 333, 203, {type, 0, true});
    std::optional<Grid> first;
    for (const int threads : {1, 2, 3, 7}) {
      cpu::set_thread_count(threads);
      Draws same(3);
      Grid out(same, 1, 203);
      cpu::matmul({x.matrix(), weight.matrix()}, precision(), out.rows(), {0.3F, out.rows()});
      if (!first) first = out;
      EXPECT_TRUE(out.same_bits(*first)) << name_of(type) << ", " << threads << " threads";
    }
  }
}

// Few rows take another loop than many, and a rollout's samples must not depend on their batch.
TEST_P(Matmul, DecodesARowAlikeInAnyBatch) {
  constexpr int64_t kRows = 40;
  static_assert(kRows > cpu::kMostStreamingRows);
  Draws draws(5);
  const Grid x(draws, kRows, 333);
  for (const Type type : kTypes) {
    const Grid weight(draws, 333, 203, {type, 0, true});
    const cpu::PackedMatrix packed(weight.matrix(), precision());
    Grid together(draws, kRows, 203);
    cpu::matmul({x.matrix(), weight.matrix(), &packed}, precision(), together.rows());
    for (const int64_t batch : {1, 8, 20}) {
      Grid apart(draws, kRows, 203);
      for (int64_t first = 0; first < kRows; first += batch) {
        cpu::matmul({x.matrix().row_range(first, batch), weight.matrix(), &packed}, precision(),
                    apart.rows().row_range(first, batch));
      }
      EXPECT_TRUE(apart.same_bits(together)) << name_of(type) << ", " << batch << " rows";
    }
  }
}

// Loss scaling relies on an overflow reaching the gradient, and the trainer's checks on NaN.
TEST_P(Matmul, RoundsEdgeValuesAsTheFormatDoes) {
  const std::array values = {1 + 0x1p-8F,
                             1 + 0x3p-8F,
                             1 + 0x1p-11F,
                             1 + 0x3p-11F,
                             0x1p-25F,
                             0x3p-25F,
                             65519.F,
                             65520.F,
                             -1e6F,
                             1e30F,
                             INFINITY,
                             -INFINITY,
                             NAN,
                             std::bit_cast<float>(0x7fffffffU),
                             std::bit_cast<float>(0xffffffffU)};
  Draws draws(4);
  Grid one(draws, 1, 1);
  one.set(0, 0, 1);
  for (const float value : values) {
    for (const Type type : kTypes) {
      for (const bool by_columns : {false, true}) {
        Grid factor(draws, 1, 3, {type, 1, by_columns});
        factor.set(0, 1, value);
        Grid out(draws, 1, 3);
        cpu::matmul({one.matrix(), factor.matrix()}, precision(), out.rows());
        const double expected = round_to(precision(), factor.at(0, 1));
        EXPECT_TRUE(std::isnan(expected) ? std::isnan(out.at(0, 1)) : out.at(0, 1) == expected)
            << value << " in " << name_of(type) << " gives " << out.at(0, 1);
      }
    }
  }
}

TEST_P(Matmul, ReachesRowsPastTwoBillionElements) {
  constexpr int64_t kSize = 9;
  constexpr int64_t kStride = (int64_t{1} << 29) + 48;
  const SparseFloats memory(kSize * kStride);
  const Rows input{memory.data(), kSize, kSize, kStride};
  const Rows out{memory.data() + kSize, kSize, kSize, kStride};
  for (int64_t i = 0; i < kSize * kSize; ++i) input[i / kSize][i % kSize] = i;
  for (const int turn : {0, 1, 2, 3}) {
    const auto element = [&](bool turned, int64_t row, int64_t col) {
      return turned ? input[col][row] : input[row][col];
    };
    const auto factor = [&](bool turned) {
      return turned ? input.matrix().transposed() : input.matrix();
    };
    for (const int64_t rows : {kSize, int64_t{2}}) {
      cpu::matmul({factor(turn & 1).row_range(kSize - rows, rows), factor(turn & 2)}, precision(),
                  out.row_range(kSize - rows, rows));
      float expected = 0;
      for (int64_t k = 0; k < kSize; ++k) {
        expected += element(turn & 1, kSize - 1, k) * element(turn & 2, k, kSize - 1);
      }
      EXPECT_EQ(std::exchange(out[kSize - 1][kSize - 1], 0), expected) << turn;
    }
  }
}

TEST_P(Matmul, RefusesShapesThatDoNotFit) {
  Draws draws(5);
  Grid grid(draws, 3, 4);
  EXPECT_THROW(cpu::matmul({grid.matrix(), grid.matrix()}, precision(), grid.rows()), Error);
}

// tests/ops has the exact reference. This one also runs where libtorch does not.
TEST_P(Matmul, InInt8IsWithinTheCodesRounding) {
  Draws draws(8);
  constexpr int64_t kDepth = 200;
  const Grid left(draws, 9, kDepth);
  const Grid right(draws, kDepth, 70);
  Grid exact(draws, 9, 70);
  Grid coded = exact;
  cpu::matmul({left.matrix(), right.matrix()}, Type::kFloat32, exact.rows());
  const cpu::SharedRows rows({left.matrix()}, precision(), {.codes = true});
  cpu::matmul({rows.matrix(), right.matrix(), nullptr,
               std::make_shared<cpu::Int8Matrix>(right.matrix()), rows.codes()},
              precision(), coded.rows());
  ASSERT_TRUE(coded.is_intact());
  double errors = 0;
  double squares = 0;
  for (int64_t i = 0; i < int64_t{9} * 70; ++i) {
    const double value = exact.rows()[i / 70][i % 70];
    errors += std::pow(coded.rows()[i / 70][i % 70] - value, 2);
    squares += value * value;
  }
  // Each factor is rounded to a 127th of about three deviations, which leaves 0.7% of it.
  EXPECT_NEAR(std::sqrt(errors / squares), 0.01, 0.004);
}

// With one group, nothing is added in fp32, where not every set fuses its multiplications.
TEST_P(Matmul, InIntegersGivesThePortableLoopsSums) {
  Draws draws(9);
  const Grid left(draws, 11, 64);
  const Grid right(draws, 64, 70);
  const Grid start(draws, 11, 70);
  const cpu::Simd& own = cpu::simd();
  for (const int bits : {8, 4}) {
    const auto product_with = [&](const cpu::Simd& loops) {
      cpu::use_simd(loops);
      const cpu::SharedRows rows({left.matrix()}, Type::kFloat32, {.codes = true});
      Grid out = start;
      cpu::matmul({rows.matrix(), right.matrix(), nullptr,
                   std::make_shared<cpu::Int8Matrix>(right.matrix(), bits), rows.codes()},
                  Type::kFloat32, out.rows());
      return out;
    };
    EXPECT_TRUE(product_with(*cpu::available_simd().back()).same_bits(product_with(own))) << bits;
  }
}

INSTANTIATE_TEST_SUITE_P(, Matmul, KernelTest::every_precision(), KernelTest::name);

}  // namespace
}  // namespace hone::testing
