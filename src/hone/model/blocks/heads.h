#pragma once

#include "hone/model/blocks/layer_pass.h"

// What the blocks with heads do with [tokens, heads * head size] tensors.
namespace hone::model {

// Moves each pair of neighbours to where ops::rotate() looks for it. Queries and keys are moved
// alike, so their products stay.
Tensor neighbours_apart(const Tensor& x, const ops::Rotation& rotation);

// Where a row repeats parts of these widths, head after head: each part, for all heads.
Tensors split_interleaved(const Tensor& x, at::IntArrayRef widths);

// Cuts each head short, or fills it up with zeros.
Tensor resize_heads(const Tensor& x, int64_t size, int64_t new_size);

// The size of a head as attention and the cache see it.
int64_t attended_size(const Architecture& architecture, const LayerKind& kind);

// Of the queries, keys and values, within the segments or the cache. Under tp, `first_head` is this
// rank's.
Tensor attend(const LayerPass& pass, Tensors inputs, int64_t first_head, const Tensor& sinks = {});

}  // namespace hone::model
