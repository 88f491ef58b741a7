// hub_fetch SOURCE NEED... prints the folder and its commit after each fetch, for test_hub.py.
#include <cstdio>
#include <map>
#include <string>

#include "hone/base/error.h"
#include "hone/hub/hub.h"

int main(int argc, char** argv) try {
  using hone::hub::Need;
  const std::map<std::string, Need> needs = {
      {"config", Need::kConfig}, {"tokenizer", Need::kTokenizer}, {"weights", Need::kWeights}};
  for (int i = 2; i < argc; ++i) {
    const auto folder = hone::hub::fetch(argv[1], needs.at(argv[i]));
    fmt::println("{}\t{}", folder.string(), hone::hub::commit_of(folder).value_or("-"));
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return dynamic_cast<const hone::InputError*>(&error) != nullptr ? 2 : 1;
}
