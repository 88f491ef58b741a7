#include "hone/config/reinforcement.h"

#include <algorithm>

#include "hone/config/credentials.h"

namespace hone::config {

void Environment::check(const Written& written) const {
  if (is_http()) refuse_login_in(name, written);
  refuse_credentials(arguments, "arguments", written);
  refuse_credentials(agent_arguments, "agent_arguments", written);
}

void Reinforcement::describe_shared(Fields& field, int64_t fewest_samples) {
  field("rewards", rewards, "What scores a sample.").known_as({"reward_funcs", "reward_functions"});
  field("python", python, "The interpreter for rewards, tools and environments.")
      .path()
      .free_on_resume();
  field("num_generations", num_generations, "Samples of each prompt.")
      .at_least(static_cast<double>(fewest_samples))
      .at_most(4096);
  field("max_new_tokens", max_new_tokens,
        "The longest sample, with all its turns and the results of its tools.")
      .at_least(1)
      .at_most(1 << 20)
      .known_as({"max_completion_length", "max_tokens"});
  field("temperature", temperature, "Of sampling, and of every log-probability.").at_least(1e-3);
  field("top_k", top_k, "Sample among this many tokens; 0 is all.").at_least(0);
  field("top_p", top_p, "Sample within this share of the probability.").above(0).at_most(1);
  field("stop", stop, "Texts that end a sample, and stay in it.").known_as({"stop_strings"});
  field("stop_ids", stop_ids, "Tokens that end a sample, in place of the model's own.")
      .at_least(0)
      .at_most(1 << 30);
  field("max_sequences", max_sequences, "The most samples generated at once.")
      .at_least(1)
      .at_most(4096)
      .free_on_resume();

  field("gather_weights", gather_weights,
        "Under `mesh.fsdp`, hold all layers during a rollout; `false` gathers them for each token.")
      .free_on_resume()
      .known_as({"ds3_gather_for_generation"});

  const char* with_turns = "there are tools or an environment";
  field("tools", tools, "Functions that the model may call: `FILE.py` or `FILE.py:FUNCTION`.")
      .path();
  field("environment", environment, "A class or an endpoint that answers the model's turns.")
      .known_as({"environment_factory", "env", "env_class_path"});
  field("max_turns", max_turns, "The most replies of the model in one sample.")
      .at_least(1)
      .at_most(4096)
      .only_if(has_turns(), with_turns)
      .known_as({"max_tool_calling_iterations"});
  field("tool_timeout", tool_timeout, "Seconds that one call may take.")
      .above(0)
      .at_most(86400)
      .only_if(has_turns(), with_turns)
      .free_on_resume();
  field("tool_workers", tool_workers, "The most calls that run at once, in each process.")
      .at_least(1)
      .at_most(256)
      .only_if(has_turns(), with_turns)
      .free_on_resume();
  field("max_result_bytes", max_result_bytes, "A longer result is cut here, and marked as cut.")
      .at_least(1)
      .at_most(1 << 22)
      .only_if(has_turns(), with_turns);
  field("max_tool_failures", max_tool_failures,
        "The run stops when more than this share of recent calls fail; with 1 it never does.")
      .at_least(0.5)
      .at_most(1)
      .only_if(has_turns(), with_turns)
      .free_on_resume();

  field("num_iterations", num_iterations, "Steps taken on each rollout.").at_least(1);
  field("beta", beta, "The weight of the KL penalty; with 0 there is no reference model.")
      .at_least(0);
  field("epsilon", epsilon, "The ratio of probabilities is clipped at 1 - this.")
      .at_least(0)
      .known_as({"epsilon_low"});
  field("epsilon_high", epsilon_high, "And at 1 + this; `auto` is `epsilon`.").at_least(0);

  field("kl", kl, "With d = log reference - log policy: exp(d) - d - 1, -d, or d * d / 2.")
      .choices({"low_variance", "plain", "squared"})
      .known_as({"kl_loss_mode", "kl_method"});
  field("entropy_weight", entropy_weight,
        "The loss falls by this times the mean entropy at the sampled tokens.")
      .at_least(0)
      .known_as({"entropy_coef"});
  field("eval_samples", eval_samples, "The k of pass@k; `auto` is `num_generations`.")
      .at_least(1)
      .at_most(4096)
      .free_on_resume()
      .known_as({"num_generations_eval"});
  field("pass_reward", pass_reward, "A sample passes from this reward on; `auto` is full marks.")
      .free_on_resume();
}

void Reinforcement::check_shared(const Written& written) const {
  if (std::ranges::any_of(stop, &std::string::empty))
    written.refuse("stop", "a text is empty; remove it");
  if (std::ranges::count(rewards, "choice", &Reward::name) > 0)
    written.refuse("rewards", "`choice` scores no sample; list it under eval.metrics");
  if (!std::ranges::all_of(tools, is_python_file))
    written.refuse("tools", "list Python files, as in [tools.py] or [tools.py:search]");
  if (!tools.empty() && environment && environment->is_http())
    written.refuse("tools", "an environment at a URL has its own tools; remove the key");
}

}  // namespace hone::config
