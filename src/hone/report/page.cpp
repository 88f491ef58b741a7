#include "hone/report/page.h"

#include <fmt/format.h>

#include "hone/base/base64.h"
#include "hone/hub/digests.h"

namespace hone::report {
namespace {

constexpr std::string_view kPage =
#include "hone/report/page/page.html.inc"
    ;
constexpr std::string_view kStyle =
#include "hone/report/page/style.css.inc"
    ;
constexpr std::string_view kScript =
#include "hone/report/page/script.js.inc"
    ;

// Only a `<` can end a script element or open a comment in it, and JSON has one only in strings.
std::string safe_in_script(const std::string& json) {
  std::string safe;
  for (const char c : json) {
    if (c == '<') {
      safe += "\\u003c";
    } else {
      safe += c;
    }
  }
  return safe;
}

// By which the page's content security policy allows these and nothing else.
std::string source_hash(std::string_view source) {
  return "sha256-" + to_base64(hub::digest(hub::Algorithm::kSha256, source));
}

}  // namespace

std::string render_page(const Json& runs) {
  return fmt::format(fmt::runtime(kPage), fmt::arg("style", kStyle), fmt::arg("script", kScript),
                     fmt::arg("style_hash", source_hash(kStyle)),
                     fmt::arg("script_hash", source_hash(kScript)),
                     fmt::arg("runs", safe_in_script(dump_json(runs))));
}

}  // namespace hone::report
