#pragma once

#include <span>
#include <vector>

#include "hone/backends/cpu/kernels/int8_matrix.h"
#include "hone/backends/cpu/kernels/pack.h"
#include "hone/backends/cpu/kernels/shared_rows.h"

namespace hone::kernels::cpu {

struct Term {
  Matrix left;   // [rows, depth]: fp32, or that of SharedRows
  Matrix right;  // [depth, cols]
  // The values of `right`, which then gives only its shape. Without it, panels are packed as they
  // are needed.
  const StoredFactor* packed = nullptr;
  // If these are set, they are multiplied, and the factors above give only their shapes.
  std::shared_ptr<const Int8Matrix> right_codes = nullptr;
  Int8Rows left_codes = {};
};

// out = scale * (the sum of the terms' products) + addend + bias, with the factors rounded to
// `precision`. Terms share their accumulators, so a LoRA update costs no pass over `out`. The
// result does not depend on the number of threads.
void matmul(std::span<const Term> terms, Type precision, const Rows& out,
            const Epilogue& epilogue = {});

inline void matmul(const Term& term, Type precision, const Rows& out,
                   const Epilogue& epilogue = {}) {
  matmul({&term, 1}, precision, out, epilogue);
}

struct Product {
  std::vector<Term> terms;
  Rows out;
  Epilogue epilogue;
};

// Several, none of which reads or writes another's result, with one wait for the threads.
void matmul(std::span<const Product> products, Type precision);

// sums[j] += the sum of column j.
void add_column_sums(const Rows& values, float* sums);

}  // namespace hone::kernels::cpu
