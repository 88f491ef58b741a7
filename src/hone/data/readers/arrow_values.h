#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>

#include "hone/base/json.h"

// From Arrow's values to JSON. An InputError from here lacks the file and the row.
namespace hone::data {

// Refuses repeated names and deep nesting.
void check_fields(const arrow::FieldVector& fields, int depth = 1);

// Null fields are left out, at every level: rows that share a schema get them for each field that
// only other rows have, and a chat template would print them.
Json record_to_json(const arrow::FieldVector& fields, const arrow::ArrayVector& columns,
                    int64_t index);

}  // namespace hone::data
