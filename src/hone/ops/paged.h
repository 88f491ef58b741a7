#pragma once

#include "hone/kernels/cpu/paged.h"
#include "hone/ops/attention.h"

// Attention for generation, over keys and values that are kept in pages. It has no backward pass,
// and is computed in fp32 whatever the precision.
namespace hone::ops {

using kernels::cpu::History;
using kernels::cpu::PagedLayer;
using kernels::cpu::PageLayout;
using kernels::cpu::PagePart;

void store_in_pages(const PagedLayer& place, const Tensor& key, const Tensor& value);

// Each row of `query` attends to its history, whose last token is its own.
Tensor paged_attention(const Context& context, const PagedLayer& place, const Tensor& query,
                       const AttentionShape& shape);

}  // namespace hone::ops
