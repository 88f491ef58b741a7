#include "hone/generate/cache.h"

namespace hone::generate {
namespace {

Tensor append_rows(Tensor& store, int64_t used, const Tensor& rows) {
  const int64_t needed = used + rows.size(0);
  if (!store.defined() || store.size(0) < needed) {
    const Tensor larger = rows.new_empty({2 * needed, rows.size(1)});
    if (used > 0) larger.narrow(0, 0, used).copy_(store.narrow(0, 0, used));
    store = larger;
  }
  store.narrow(0, used, rows.size(0)).copy_(rows);
  return store.narrow(0, 0, needed);
}

}  // namespace

Tensors KeyValueCache::append(int64_t layer, const Tensor& keys, const Tensor& values) {
  auto& [stores, length] = layers_.at(layer);
  Tensors all = {append_rows(stores[0], length, keys), append_rows(stores[1], length, values)};
  length += keys.size(0);
  return all;
}

}  // namespace hone::generate
