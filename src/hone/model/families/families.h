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
};

std::span<const Family> families();

}  // namespace hone::model
