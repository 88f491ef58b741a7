#pragma once

#include "hone/model/merge.h"

namespace hone::model {

// A model of the family `hone` as the same function in a family of transformers, if one has its
// blocks. Any other model stays as it is.
Merged as_transformers_model(Merged model);

}  // namespace hone::model
