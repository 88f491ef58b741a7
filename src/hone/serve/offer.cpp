#include "hone/serve/offer.h"

#include "hone/config/keys.h"
#include "hone/serve/api_error.h"

namespace hone::serve {

const Offer& Catalog::find(std::string_view name) const {
  config::Names names;
  for (const Offer& offer : offers) {
    if (offer.name == name || !insists_on_name) return offer;
    names.push_back(offer.name);
  }
  throw ApiError({404, "model", "model_not_found"}, "model: this server has only {}",
                 config::either(names));
}

}  // namespace hone::serve
