// reward_driver KEYS TEXT ROW: prints a built-in reward's score of TEXT, which has a token per
// byte.
#include <cstdio>

#include "hone/tasks/rewards/reward.h"

int main(int argc, char** argv) try {
  using namespace hone;
  if (argc != 4) return 2;
  config::Reward keys;
  config::parse_into(keys, {argv[1], "KEYS"}, "");
  const data::Prompt prompt{.columns = parse_json(argv[3], "ROW")};
  const std::string text = argv[2];
  const std::vector<tasks::Sample> samples = {{&prompt, 1, text, {text.begin(), text.end()}}};
  fmt::println("{}",
               tasks::make_built_in(keys, {config::Config{.task = "grpo", .grpo = config::Grpo()}})
                   ->score(samples, 0)[0]
                   .value());
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
