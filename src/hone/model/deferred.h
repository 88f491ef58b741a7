#pragma once

#include "hone/model/decoder.h"

// A decoder whose layers' matrices are made only when they are needed, so that no process ever
// holds them all. It can be adapted, saved and sharded, but cannot run.
namespace hone::model {

// Leaves only the shapes of the matrices, which `matrices` makes by name.
void defer(Decoder& decoder, LazyTensors matrices);

inline bool is_deferred(const Decoder& decoder) { return decoder.deferred != nullptr; }

// Makes them all, each quantised at once if it is to be.
void materialize(Decoder& decoder);

// One of linears(), with its matrix.
ops::Linear filled(const Decoder& decoder, const std::string& name, ops::Linear layer);

// A parameter with all its values, in main memory. Once the decoder is sharded, all ranks make it
// together.
LazyTensor whole_tensor(const Decoder& decoder, const Parameter& parameter);

}  // namespace hone::model
