#include "hone/dialects/modules.h"

#include <fnmatch.h>
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <memory>

namespace hone::dialects {
namespace {

// Names are short, so only a pattern that backtracks without end needs more.
constexpr uint32_t kMostMatchSteps = 100'000;
constexpr int64_t kMostNamedLayers = 4096;

PCRE2_SPTR units_of(const std::string& text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

NameTest regex_test(const Section& section, std::string_view key, bool whole) {
  std::vector<std::shared_ptr<pcre2_code>> codes;
  for (const std::string& pattern : section.texts(key)) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    codes.emplace_back(
        pcre2_compile(units_of(pattern), pattern.size(),
                      whole ? PCRE2_ANCHORED | PCRE2_ENDANCHORED : 0, &error, &offset, nullptr),
        pcre2_code_free);
    if (!codes.back())
      section.refuse(key,
                     fmt::format("`{:.100}` is not a regular expression; correct it", pattern));
  }
  const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr),
                                                pcre2_match_data_free);
  const std::shared_ptr<pcre2_match_context> limits(pcre2_match_context_create(nullptr),
                                                    pcre2_match_context_free);
  pcre2_set_match_limit(limits.get(), kMostMatchSteps);
  return [=, name_of_key = std::string(key)](const std::string& name) {
    return std::ranges::any_of(codes, [&](const auto& code) {
      const int result =
          pcre2_match(code.get(), units_of(name), name.size(), 0, 0, match.get(), limits.get());
      if (result < PCRE2_ERROR_NOMATCH)
        section.refuse(name_of_key, "the pattern takes too long to match; make it simpler");
      return result >= 0;
    });
  };
}

NameTest glob_test(const Names& patterns) {
  return [patterns](const std::string& name) {
    return std::ranges::any_of(patterns, [&](const auto& pattern) {
      return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
    });
  };
}

Names select_modules(const std::vector<ModuleName>& modules, int64_t layers, const NameTest& test) {
  Names selected;
  for (const auto& [foreign, native] : modules) {
    const size_t mark = foreign.find('#');
    const int64_t count = mark == std::string::npos ? 1 : std::min(layers, kMostNamedLayers);
    Names own;
    for (int64_t layer = 0; layer < count; ++layer) {
      std::string name = foreign;
      if (mark != std::string::npos) name.replace(mark, 1, std::to_string(layer));
      if (test(name)) own.push_back(fmt::format("layers.{}.{}", layer, native));
    }
    if (std::ssize(own) == count) own = {native};
    for (std::string& name : own) {
      if (std::ranges::count(selected, name) == 0) selected.push_back(std::move(name));
    }
  }
  return selected;
}

}  // namespace hone::dialects
