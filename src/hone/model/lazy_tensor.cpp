#include "hone/model/lazy_tensor.h"

namespace hone::model {

void release_mapping(void* mapping) { delete static_cast<Mapping*>(mapping); }

void evict(const Tensor& tensor) {
  if (!tensor.has_storage()) return;
  const c10::Storage& storage = tensor.storage();
  if (const auto* mapping = storage.data_ptr().cast_context<Mapping>(release_mapping))
    (*mapping)->evict({static_cast<const char*>(storage.data()), storage.nbytes()});
}

}  // namespace hone::model
