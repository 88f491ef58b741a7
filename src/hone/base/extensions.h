#pragma once

#include <string>

#include "hone/base/files.h"

// What a file's name says of its content.
namespace hone {

// ".jsonl" for "a.JSONL.gz", and ".tfrecord" for "a.tfrecord-00000-of-01024".
std::string format_extension(const fs::path& file);

bool is_named_compressed(const fs::path& file);

}  // namespace hone
