#pragma once

#include <span>

// How sure a mean of scores is, where each score is that of a row drawn independently.
namespace hone {

struct Estimate {
  double mean;
  double low, high;  // The 95% interval.
};

// Wilson's interval if every score is 0 or 1, and else the normal one. NaN without scores.
Estimate estimate_mean(std::span<const double> scores);

// The two-sided p-value of a permutation test: how often two equally good models would differ by
// this much. Each difference is between their scores on one row.
double paired_p_value(std::span<const double> differences);

}  // namespace hone
