#include <gtest/gtest.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "backends/cpu/numbers.h"
#include "backends/cpu/support.h"
#include "hone/backends/cpu/kernels/arena.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/error.h"

namespace hone::testing {
namespace {

namespace arena = kernels::arena;
namespace cpu = kernels::cpu;
using ::testing::ExitedWithCode;

// The choice is made once in a process, so each case starts a new one.
class IsaDeathTest : public ::testing::Test {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  [[noreturn]] static void print_choice(const std::string& wanted) {
    setenv("HONE_ISA", wanted.c_str(), 1);
    try {
      std::fputs(fmt::format("chose {}.", cpu::simd().name).c_str(), stderr);
      std::_Exit(0);
    } catch (const InputError& error) {
      std::fputs(error.what(), stderr);
      std::_Exit(2);
    }
  }
};

TEST_F(IsaDeathTest, DefaultsToTheBest) {
  EXPECT_EXIT(print_choice(""), ExitedWithCode(0),
              fmt::format("chose {}\\.", cpu::available_simd().front()->name));
}

TEST_F(IsaDeathTest, ForcesAnyThatTheCpuRuns) {
  for (const cpu::Simd* set : cpu::available_simd()) {
    EXPECT_EXIT(print_choice(std::string(set->name)), ExitedWithCode(0),
                fmt::format("chose {}\\.", set->name));
  }
  EXPECT_EXIT(print_choice("Portable"), ExitedWithCode(0), "chose portable");
}

TEST_F(IsaDeathTest, RefusesAnUnknownNameAndListsTheChoices) {
  EXPECT_EXIT(print_choice("sse9"), ExitedWithCode(2), "HONE_ISA=sse9: .*choose from .*portable");
}

TEST(InstructionSets, OnlyThoseNamedForItMultiplyPairsOfBf16) {
  for (const cpu::Simd* set : instruction_sets()) {
    EXPECT_EQ(set->native_bf16, set->name.ends_with("_bf16")) << set->name;
  }
}

TEST(Arena, BlocksAreAlignedAndKeepTheirBytesThroughOthersComingAndGoing) {
  cpu::set_thread_count(3);
  cpu::parallel_tasks(3, [](int64_t seed) {
    Draws draws(seed);
    std::vector<std::pair<arena::Buffer<char>, std::string>> live;
    for (int turn = 0; turn < 1000; ++turn) {
      const std::string bytes(draws.below(draws.one_of({2, 200, 50'000})), static_cast<char>(turn));
      const auto& block = live.emplace_back(arena::buffer<char>(std::ssize(bytes)), bytes).first;
      ASSERT_EQ(reinterpret_cast<uintptr_t>(block.get()) % 64, 0);
      bytes.copy(block.get(), bytes.size());
      if (live.size() < 50) continue;
      const auto old = live.begin() + draws.below(std::ssize(live));
      ASSERT_TRUE(std::string_view(old->first.get(), old->second.size()) == old->second);
      live.erase(old);
    }
  });
}

TEST(Arena, MergesFreedNeighboursAndUsesThemAgain) {
  constexpr int64_t kPart = int64_t{1} << 30;
  const void* start = arena::buffer<char>(3 * kPart).get();
  std::array parts = {arena::buffer<char>(kPart), arena::buffer<char>(kPart),
                      arena::buffer<char>(kPart)};
  for (const int i : {0, 2, 1}) parts[i].reset();
  EXPECT_EQ(static_cast<void*>(arena::buffer<char>(3 * kPart).get()), start);
}

TEST(Arena, FillsAHoleBeforeItTouchesFreshPages) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, whose arena is empty.
  const auto reuses_the_hole = [] {
    auto hole = arena::buffer<char>(600 << 20);
    const auto kept = arena::buffer<char>(300 << 20);
    const void* start = hole.get();
    hole.reset();
    return arena::buffer<char>(100 << 20).get() == start;
  };
  EXPECT_EXIT(std::_Exit(reuses_the_hole() ? 0 : 1), ::testing::ExitedWithCode(0), "");
}

TEST(Arena, RefusesImpossibleSizes) {
  EXPECT_THROW(arena::allocate(size_t{1} << 60), std::bad_alloc);
  EXPECT_THROW(arena::buffer<float>(-1), std::bad_alloc);
}

TEST(Threads, RunEachItemOnce) {
  cpu::set_thread_count(7);
  for (const int64_t count : {0, 1, 6, 100}) {
    std::vector<std::atomic<int>> runs(count);
    cpu::parallel_tasks(count, [&](int64_t i) { ++runs[i]; });
    cpu::parallel_ranges(count, 1 << 20, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) ++runs[i];
    });
    EXPECT_EQ(std::count(runs.begin(), runs.end(), 2), count);
  }
}

TEST(Threads, HandATasksExceptionToTheCaller) {
  cpu::set_thread_count(3);
  EXPECT_THROW(cpu::parallel_tasks(9, [](int64_t i) { require(i != 2, "failed"); }), Error);
}

}  // namespace
}  // namespace hone::testing
