#include "hone/text/jinja/limits.h"

#include <limits>

#include "hone/base/error.h"

namespace hone::text::jinja {
namespace {

constexpr size_t kUnlimited = std::numeric_limits<size_t>::max();
thread_local size_t work_left = kUnlimited;

}  // namespace

WorkLimit::WorkLimit() { work_left = kMaxWorkBytes; }
WorkLimit::~WorkLimit() { work_left = kUnlimited; }

void spend(size_t bytes) {
  if (bytes > work_left) {
    throw InputError("the template handles more than {} GiB of values", kMaxWorkBytes >> 30);
  }
  work_left -= bytes;
}

void check_size(size_t bytes, size_t count) {
  if (count > 0 && bytes > kMaxValueBytes / count) {
    throw InputError("a text or list is larger than {} MiB", kMaxValueBytes >> 20);
  }
}

Level::Level(int& depth, int limit) : depth_(depth) { check_depth(++depth_, limit); }

void check_depth(int depth, int limit) {
  if (depth > limit) throw InputError("nested more than {} levels deep", limit);
}

}  // namespace hone::text::jinja
