#include "hone/generate/layer_cache.h"

#include <algorithm>
#include <map>

#include "hone/backends/cpu/kernels/paged.h"
#include "hone/base/error.h"
#include "hone/base/integers.h"
#include "hone/model/blocks/heads.h"
#include "hone/model/blocks/layer.h"
#include "hone/ops/backend.h"

namespace hone::generate {

namespace {

// A back end's cache has layers of one shape.
struct CacheParts {
  struct Place {
    size_t part;
    int64_t layer;
  };

  explicit CacheParts(const model::Architecture& a) {
    for (int64_t layer = 0; layer < a.layers; ++layer) {
      const model::LayerKind& kind = a.layer_kinds[layer];
      if (!kind.attends() || kind.keys_from) continue;
      const ops::CacheShape own{0, kind.kv_heads, attended_size(a, kind)};
      const auto is_alike = [&](const ops::CacheShape& shape) {
        return shape.heads == own.heads && shape.head_size == own.head_size;
      };
      const size_t part = std::ranges::find_if(shapes, is_alike) - shapes.begin();
      if (part == shapes.size()) shapes.push_back(own);
      places[layer] = {part, shapes[part].layers++};
    }
  }

  std::vector<ops::CacheShape> shapes;
  std::map<int64_t, Place> places;
};

// Its parts take and free their pages in step, so a page has one number in all.
class CacheOfParts final : public ops::KvCache {
 public:
  CacheOfParts(const ops::Context& context, const CacheParts& parts) : places_(parts.places) {
    for (const ops::CacheShape& shape : parts.shapes)
      parts_.push_back(context.backend->make_cache(context, shape));
  }

  void begin_pass(std::span<const ops::History> histories, bool only_stores) override {
    for (const auto& part : parts_) part->begin_pass(histories, only_stores);
  }

  void store(int64_t layer, const Tensor& key, const Tensor& value) override {
    const CacheParts::Place& place = places_.at(layer);
    parts_[place.part]->store(place.layer, key, value);
  }

  Tensor attend(int64_t layer, const Tensor& query,
                const ops::AttentionShape& shape) const override {
    const CacheParts::Place& place = places_.at(layer);
    return parts_[place.part]->attend(place.layer, query, shape);
  }

 private:
  void allocate(int32_t page) override {
    std::vector<std::unique_ptr<Page>> own;
    for (const auto& part : parts_) {
      own.push_back(std::make_unique<Page>(*part));
      require(own.back()->number() == page, "a cache's parts disagree about a page");
    }
    pages_[page] = std::move(own);
  }

  void release(int32_t page) override { pages_.erase(page); }

  std::map<int64_t, CacheParts::Place> places_;
  std::vector<std::unique_ptr<ops::KvCache>> parts_;
  std::map<int32_t, std::vector<std::unique_ptr<Page>>> pages_;
};

}  // namespace

std::unique_ptr<ops::KvCache> make_layer_cache(const ops::Context& context,
                                               const model::Architecture& architecture) {
  const CacheParts parts(architecture);
  if (parts.shapes.size() == 1 && parts.shapes[0].layers == architecture.layers)
    return context.backend->make_cache(context, parts.shapes[0]);
  return std::make_unique<CacheOfParts>(context, parts);
}

int64_t cache_bytes(const model::Architecture& architecture, int64_t length) {
  int64_t floats = 0;
  for (const auto& [layers, heads, head_size] : CacheParts(architecture).shapes) {
    floats += ceil_div(length, ops::kPageTokens) *
              kernels::cpu::PageLayout{layers, heads, head_size}.floats();
  }
  for (int64_t layer = 0; layer < architecture.layers; ++layer)
    floats += model::Layer::state_values({architecture, layer});
  return 4 * floats;
}

}  // namespace hone::generate
