#pragma once

#include <string>
#include <string_view>

#include "hone/base/files.h"

// The hashes by which services describe their files. Results are raw bytes.
namespace hone::hub {

enum class Algorithm { kMd5, kSha1, kSha256 };

// Of `prefix` and then `bytes`. If those lie in `file`, they do not stay resident.
std::string digest(Algorithm algorithm, std::string_view bytes, const MappedFile* file = nullptr,
                   std::string_view prefix = {});

std::string to_hex(std::string_view bytes);

}  // namespace hone::hub
