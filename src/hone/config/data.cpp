#include "hone/config/data.h"

#include "hone/config/credentials.h"

namespace hone::config {

void Data::check(const Written& written) const {
  for (const Source& source : train) refuse_credentials_in_call(source.path, "train", written);
  for (const auto& [name, paths] : eval) {
    for (const std::string& path : paths) refuse_credentials_in_call(path, "eval", written);
  }
}

}  // namespace hone::config
