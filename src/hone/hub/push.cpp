#include "hone/hub/push.h"

#include <nlohmann/json.hpp>

#include "hone/base/error.h"
#include "hone/base/python_helper.h"
#include "hone/config/dotenv.h"
#include "hone/hub/settings.h"

namespace hone::hub {
namespace {

constexpr const char* kPushScript =
#include "hone/hub/push.py.inc"
    ;

}  // namespace

std::string push(const fs::path& folder, const std::vector<std::string>& files,
                 const std::string& repository, bool is_public) {
  const Settings settings = Settings::from_environment();
  if (settings.offline) throw InputError("HF_HUB_OFFLINE is set; unset it to upload");
  // A .env may be someone else's, and must not say where the weights go.
  if (config::only_dotenv_sets("HF_ENDPOINT"))
    throw InputError("HF_ENDPOINT: only .env sets it; export it to upload there");
  if (settings.token.empty())
    throw InputError("there is no token for the Hub; set HF_TOKEN to one that may write");
  const Json outcome = PythonHelper(kPushScript, "huggingface_hub")
                           .ask({{"endpoint", settings.endpoint},
                                 {"token", settings.token},
                                 {"folder", folder.string()},
                                 {"files", files},
                                 {"repo", repository},
                                 {"public", is_public}},
                                repository);
  if (outcome.contains("url")) return outcome["url"];
  throw Error("{}: the upload failed: {}; the same command goes on with it", repository,
              outcome.at("failure").get<std::string>());
}

}  // namespace hone::hub
