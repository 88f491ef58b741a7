#pragma once

#include <array>

#include "hone/backends/cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace hone::kernels::cpu::HWY_NAMESPACE {

// On kVectors vectors of columns from `first` on, each with `count` lanes in use.
template <int kWrites, int kReads, int kVectors>
HWY_INLINE void update_columns(const StateUpdate update, const Rows state, int64_t first,
                               int64_t count) {
  std::array<std::array<Vec, kVectors>, 2> columns;
  std::array<std::array<Vec, kVectors>, 2> sums;
  for (int v = 0; v < kVectors; ++v) {
    for (int i = 0; i < kWrites; ++i)
      columns[i][v] = load(update.writes[i].by_column + first + v * kLanes, count);
    for (int i = 0; i < kReads; ++i) sums[i][v] = broadcast(0);
  }
  const Vec decay = broadcast(update.decay);
  for (int64_t row = 0; row < state.rows; ++row) {
    std::array<Vec, 2> written;
    std::array<Vec, 2> read;
    for (int i = 0; i < kWrites; ++i) written[i] = broadcast(update.writes[i].by_row[row]);
    for (int i = 0; i < kReads; ++i) read[i] = broadcast(update.reads[i].by_row[row]);
    for (int v = 0; v < kVectors; ++v) {
      float* place = state.data + row * state.stride + first + v * kLanes;
      Vec values = hn::Mul(load(place, count), decay);
      for (int i = 0; i < kWrites; ++i) values = hn::MulAdd(written[i], columns[i][v], values);
      if (kWrites > 0) store(values, place, count);
      for (int i = 0; i < kReads; ++i) sums[i][v] = hn::MulAdd(read[i], values, sums[i][v]);
    }
  }
  for (int v = 0; v < kVectors; ++v) {
    for (int i = 0; i < kReads; ++i)
      store(sums[i][v], update.reads[i].sums + first + v * kLanes, count);
  }
}

template <int kWrites, int kReads>
HWY_FLATTEN void update_all_columns(const StateUpdate& update, const Rows& state) {
  int64_t first = 0;
  for (; first + 4 * kLanes <= state.cols; first += 4 * kLanes)
    update_columns<kWrites, kReads, 4>(update, state, first, kLanes);
  for (; first < state.cols; first += kLanes)
    update_columns<kWrites, kReads, 1>(update, state, first, state.cols - first);
}

template <int kWrites>
void update_state_by(const StateUpdate& update, const Rows& state) {
  if (update.reads[0].by_row == nullptr) {
    update_all_columns<kWrites, 0>(update, state);
  } else if (update.reads[1].by_row == nullptr) {
    update_all_columns<kWrites, 1>(update, state);
  } else {
    update_all_columns<kWrites, 2>(update, state);
  }
}

inline void update_state(const StateUpdate& update, const Rows& state) {
  if (update.writes[0].by_row == nullptr) {
    update_state_by<0>(update, state);
  } else if (update.writes[1].by_row == nullptr) {
    update_state_by<1>(update, state);
  } else {
    update_state_by<2>(update, state);
  }
}

inline HWY_FLATTEN void add_products(const float* x, const float* y, int64_t size, float* out) {
  for_vectors(size, [&](int64_t i, int64_t count) {
    store(hn::MulAdd(load(x + i, count), load(y + i, count), load(out + i, count)), out + i, count);
  });
}

}  // namespace hone::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
