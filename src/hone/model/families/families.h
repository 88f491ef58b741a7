#pragma once

#include <span>
#include <string_view>

#include "hone/model/architecture.h"
#include "hone/model/json_keys.h"

namespace hone::model {

struct Family {
  std::string_view model_type;
  std::string_view class_name;  // In transformers.
  // An absent key takes transformers' default, so the same file means the same model there. The
  // result's `config` holds only the keys that transformers needs corrected to agree.
  Architecture (*read)(JsonKeys& keys);
  // Of the copy of that class that its makers ship as `modeling_*.py`, if not the model's type.
  std::string_view code_name;
};

// In the order of their types.
std::span<const Family> families();

// For a well-known type that hone lacks, what it needs. Otherwise empty.
std::string_view missing_block(std::string_view model_type);

}  // namespace hone::model
