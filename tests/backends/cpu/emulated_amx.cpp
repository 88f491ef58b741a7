// AMX's products in 8 bits, with the tile instructions done in software as Intel's manual has them.

#include <array>
#include <cstring>

#include "backends/cpu/numbers.h"
#include "backends/cpu/support.h"
#include "hone/backends/cpu/kernels/matmul.h"

namespace {

using TileRegister = std::array<std::array<uint8_t, 64>, 16>;
thread_local std::array<TileRegister, 8> tiles;

void zero_tile(int tile) { tiles[tile] = {}; }

void load_tile(int tile, const void* start, int64_t stride) {
  for (int64_t row = 0; row < 16; ++row)
    std::memcpy(tiles[tile][row].data(), static_cast<const char*>(start) + row * stride, 64);
}

void store_tile(int tile, void* start, int64_t stride) {
  for (int64_t row = 0; row < 16; ++row)
    std::memcpy(static_cast<char*>(start) + row * stride, tiles[tile][row].data(), 64);
}

// TDPBSUD: the first factor is signed, and the second unsigned.
void multiply_tiles(int sums, int left, int right) {
  for (size_t m = 0; m < 16; ++m) {
    auto row = std::bit_cast<std::array<int32_t, 16>>(tiles[sums][m]);
    for (size_t n = 0; n < 16; ++n) {
      for (size_t k = 0; k < 64; ++k)
        row[n] += static_cast<int8_t>(tiles[left][m][k]) * tiles[right][k / 4][4 * n + k % 4];
    }
    tiles[sums][m] = std::bit_cast<TileRegister::value_type>(row);
  }
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
#define HONE_AMX
#define _tile_zero zero_tile
#define _tile_loadd load_tile
#define _tile_stored store_tile
#define _tile_dpbsud multiply_tiles
// NOLINTEND(bugprone-reserved-identifier)
#include "hone/backends/cpu/kernels/simd/amx_int8.h"

namespace hone::testing {
namespace {

TEST(EmulatedAmx, GivesTheBitsOfVnni) {
  namespace cpu = kernels::cpu;
  const std::vector<const cpu::Simd*> sets = cpu::available_simd();
  const auto found = std::ranges::find(sets, "avx512_bf16", &cpu::Simd::name);
  if (found == sets.end()) GTEST_SKIP() << "the loop around the tiles needs avx512_bf16";
  const cpu::Simd& vnni = **found;
  static cpu::Simd on_tiles = vnni;
  on_tiles.multiply_int8 = [](auto... arguments) {
    cpu::multiply_int8_with(cpu::sum_on_tiles, arguments...);
  };
  Draws draws(1);
  const Grid left(draws, 37, 2240);
  const Grid right(draws, 2240, 70);
  const Grid narrow(draws, 37, 4);
  const Grid adapter(draws, 4, 70);
  const Grid start(draws, 37, 70);
  const auto product_with = [&](const cpu::Simd& loops) {
    cpu::use_simd(loops);
    const cpu::SharedRows rows({left.matrix()}, Type::kBFloat16, {.codes = true});
    const std::vector<cpu::Term> terms = {
        {rows.matrix(), right.matrix(), nullptr, std::make_shared<cpu::Int8Matrix>(right.matrix()),
         rows.codes()},
        {narrow.matrix(), adapter.matrix()}};
    Grid out = start;
    cpu::matmul(terms, Type::kBFloat16, out.rows(), {0.5F, out.rows()});
    return out;
  };
  const Grid emulated = product_with(on_tiles);
  EXPECT_TRUE(emulated.is_intact() && emulated.same_bits(product_with(vnni)));
}

}  // namespace
}  // namespace hone::testing
