#include "hone/backends/cpu/kernels/attention.h"

#include <thread>

#include "backends/cpu/numbers.h"
#include "backends/cpu/support.h"
#include "hone/backends/cpu/kernels/threads.h"

namespace hone::testing {
namespace {

namespace cpu = kernels::cpu;

constexpr int64_t kHeads = 4;
constexpr int64_t kKeyHeads = 2;
constexpr int64_t kHeadSize = 19;
constexpr int64_t kTokens = 370;
constexpr float kScale = 0.8F;
constexpr std::array<data::Segment, 5> kSegments = {
    {{0, 259}, {259, 49, 0}, {308, 0, 0}, {308, 1}, {309, 61, 1}}};

struct Heads {
  explicit Heads(Draws draws)
      : query(draws, kTokens, kHeads * kHeadSize),
        key(draws, kTokens, kKeyHeads * kHeadSize),
        value(draws, kTokens, kKeyHeads * kHeadSize) {}

  cpu::QueryKeyValue<kernels::Rows> rows() { return {query.rows(), key.rows(), value.rows()}; }
  cpu::QueryKeyValue<kernels::Matrix> matrices() const {
    return {query.matrix(), key.matrix(), value.matrix()};
  }

  Grid query;
  Grid key;
  Grid value;
};

// A forward and a backward pass on fixed inputs.
struct Passes {
  Passes(Type precision, int threads) {
    Draws draws(4);
    Grid log_sums(draws, kHeads, kTokens);
    poison_arena();
    // A new thread takes new scratch memory from the arena.
    std::thread([&] {
      cpu::set_thread_count(threads);
      const cpu::Attention problem{inputs.matrices(), kSegments,  kHeadSize,      kScale,
                                   precision,         out.rows(), log_sums.rows()};
      cpu::attention(problem);
      poison_arena();
      cpu::attention_backward(problem, out_grad.rows(), grads.rows());
    }).join();
  }

  Heads inputs{Draws(1)};
  Heads grads{Draws(2)};
  Grid out = grads.query;
  Grid out_grad = Heads(Draws(3)).query;
};

std::vector<int64_t> tokens_seen_by(int64_t token) {
  const data::Segment* segment =
      &*std::ranges::find_if(kSegments, [&](const data::Segment& s) { return token < s.end(); });
  std::vector<int64_t> seen;
  for (;; segment = &kSegments[segment->parent]) {
    for (int64_t i = segment->begin; i < segment->end() && i <= token; ++i) seen.push_back(i);
    if (segment->parent == data::Segment::kNoParent) return seen;
  }
}

double attend(const Heads& inputs, int64_t token, int64_t head, int64_t feature) {
  const int64_t key_col = head / (kHeads / kKeyHeads) * kHeadSize;
  double total = 0;
  double sum = 0;
  for (const int64_t seen : tokens_seen_by(token)) {
    double score = 0;
    for (int64_t i = 0; i < kHeadSize; ++i) {
      score +=
          double{inputs.query.at(token, head * kHeadSize + i)} * inputs.key.at(seen, key_col + i);
    }
    total += std::exp(kScale * score);
    sum += std::exp(kScale * score) * inputs.value.at(seen, key_col + feature);
  }
  return sum / total;
}

class Attention : public KernelTest {};

TEST_P(Attention, EqualsALoopInDoublePrecision) {
  const Passes passes(precision(), 1);
  // Values lie within 1, and so do their weighted means.
  const double tolerance = epsilon_of(precision()) + 4 * epsilon_of(Type::kFloat32);
  for (int64_t token = 0; token < kTokens; ++token) {
    const int64_t head = token % kHeads;
    const int64_t feature = token % kHeadSize;
    ASSERT_NEAR(passes.out.at(token, head * kHeadSize + feature),
                attend(passes.inputs, token, head, feature), tolerance)
        << token;
  }
}

TEST_P(Attention, GivesTheSameBitsOnAnyThreads) {
  const Passes first(precision(), 1);
  for (const int threads : {2, 3, 7}) {
    const Passes other(precision(), threads);
    EXPECT_TRUE(other.out.is_intact() && other.out.same_bits(first.out)) << threads;
    for (const auto input : {&Heads::query, &Heads::key, &Heads::value}) {
      const Grid& grad = other.grads.*input;
      EXPECT_TRUE(grad.is_intact() && grad.same_bits(first.grads.*input)) << threads;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Attention, KernelTest::every_precision(), KernelTest::name);

}  // namespace
}  // namespace hone::testing
