#include "hone/serve/order.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <random>

#include "hone/data/user_prompt.h"
#include "hone/serve/api_error.h"
#include "hone/serve/parameters.h"

namespace hone::serve {
namespace {

constexpr size_t kMostStops = 16;
constexpr size_t kLongestStop = 256;
constexpr int64_t kMostTopLogprobs = 20;
constexpr double kMostBias = 100;

std::vector<std::string> read_stops(Parameters& parameters, const Offer& offer) {
  const Json* given = parameters.find("stop");
  if (given == nullptr) return offer.defaults.stop_strings;
  const Json stops = given->is_array() ? *given : Json::array({*given});
  const auto is_fit = [](const Json& stop) {
    const auto* text = stop.get_ptr<const std::string*>();
    return text != nullptr && !text->empty() && text->size() <= kLongestStop;
  };
  if (stops.size() > kMostStops || !std::ranges::all_of(stops, is_fit)) {
    throw ApiError({400, "stop"}, "stop: give up to {} texts of 1 to {} bytes", kMostStops,
                   kLongestStop);
  }
  return stops.get<std::vector<std::string>>();
}

generate::Sampling read_sampling(Parameters& parameters, const generate::Sampling& defaults) {
  const auto seed = parameters.integer("seed", INT64_MIN, INT64_MAX);
  // Other servers write -1 for all tokens.
  const int64_t top_k = parameters.integer("top_k", -1, INT32_MAX).value_or(defaults.top_k);
  return {.temperature = parameters.number("temperature", 0, 2).value_or(defaults.temperature),
          .top_k = std::max<int64_t>(top_k, 0),
          .top_p = parameters.number("top_p", 0, 1).value_or(defaults.top_p),
          .seed = seed ? static_cast<uint64_t>(*seed) : std::random_device()(),
          .min_p = parameters.number("min_p", 0, 1).value_or(defaults.min_p)};
}

generate::Penalties read_penalties(Parameters& parameters, const Offer& offer) {
  generate::Penalties penalties = offer.defaults.penalties;
  penalties.repetition = parameters
                             .number("repetition_penalty", generate::kLeastRepetitionPenalty,
                                     generate::kMostRepetitionPenalty)
                             .value_or(penalties.repetition);
  penalties.presence = parameters.number("presence_penalty", -2, 2).value_or(0);
  penalties.frequency = parameters.number("frequency_penalty", -2, 2).value_or(0);
  const Json* biases = parameters.object("logit_bias");
  if (biases == nullptr) return penalties;
  for (const auto& [key, bias] : biases->items()) {
    int32_t id = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, id).ptr != end || id < 0 ||
        id >= offer.architecture->vocab_size || !bias.is_number() ||
        std::abs(bias.get<double>()) > kMostBias) {
      throw ApiError({400, "logit_bias"},
                     "logit_bias: give token ids below {0}, each with a number from -{1} to {1}",
                     offer.architecture->vocab_size, kMostBias);
    }
    penalties.logit_bias[id] = bias;
  }
  return penalties;
}

// What the two endpoints share. Gives a request that lacks only its prompt.
generate::Request read_shared(Parameters& parameters, const Catalog& catalog, Order& order) {
  const Json* name = parameters.find("model");
  if (name != nullptr && !name->is_string())
    throw ApiError({400, "model"}, "model: give its name as a string");
  const Offer& offer = name != nullptr ? catalog.find(name->get<std::string>()) : catalog.offers[0];
  order.offer = &offer;
  order.guidance = Guidance::read(parameters, offer, order.is_chat);
  order.streams = parameters.flag("stream");
  if (const Json* options = parameters.object("stream_options"))
    order.streams_usage = options->value("include_usage", Json()) == true;
  parameters.ignore({"user"});
  const int64_t max_tokens = parameters.integer("max_tokens", order.echoes ? 0 : 1, INT32_MAX)
                                 .value_or(offer.defaults.max_tokens);
  order.only_echoes = max_tokens == 0;
  return {.max_tokens = std::max<int64_t>(max_tokens, 1),
          .sampling = read_sampling(parameters, offer.defaults.sampling),
          .stop_ids = offer.defaults.stop_ids,
          .stop_strings = read_stops(parameters, offer),
          .samples = parameters.integer("n", 1, catalog.most_answers).value_or(1),
          .penalties = read_penalties(parameters, offer),
          .adapter = offer.defaults.adapter};
}

void add_prompt(Order& order, generate::Request request, std::vector<int32_t> prompt,
                const Offer& offer) {
  const int64_t room = offer.architecture->max_positions - std::ssize(prompt);
  try {
    generate::check_prompt(prompt, *offer.architecture);
  } catch (const InputError& error) {
    throw ApiError({400, order.is_chat ? "messages" : "prompt",
                    room < 0 ? "context_length_exceeded" : nullptr},
                   "{}", error.what());
  }
  request.prompt = std::move(prompt);
  request.max_tokens = std::min(request.max_tokens, room + 1);  // The last token is never read.
  order.requests.push_back(std::move(request));
}

Json read_variables(Parameters& parameters, const Offer& offer) {
  const Json* given = parameters.object("chat_template_kwargs");
  Json variables = given != nullptr ? *given : Json::object();
  const Json* effort = parameters.find("reasoning_effort");
  if (effort == nullptr) return variables;
  const auto reads = [&](std::string_view name) {
    return std::ranges::any_of(offer.tokenizer.exported_templates(), [&](const auto& named) {
      return named.second.find(name) != std::string::npos;
    });
  };
  if (!effort->is_string() ||
      (!reads("reasoning_effort") && !reads("enable_thinking") && *effort != "none")) {
    throw ApiError({400, "reasoning_effort", "unsupported_parameter"},
                   "reasoning_effort: not supported by the model's chat template; leave it out");
  }
  variables.emplace("reasoning_effort", Json(*effort));
  variables.emplace("enable_thinking", *effort != "none");
  return variables;
}

std::vector<int32_t> encode_messages(const Json& messages, const Json& variables,
                                     const Order& order) {
  const Offer& offer = *order.offer;
  const Guidance& guidance = order.guidance;
  if (!offer.tokenizer.has_chat_template() && !data::takes_plain_prompts(offer.tokenizer))
    throw ApiError({400, "messages"}, "the model has no chat template; use /v1/completions");
  if (!messages.is_array()) throw ApiError({400, "messages"}, "messages: give a list of messages");
  try {
    std::vector<int32_t> ids =
        data::encode_prompt(offer.tokenizer, messages, &variables,
                            guidance.tools.is_null() ? nullptr : &guidance.tools);
    const std::string start =
        guidance.start_of_reply(offer.format, text::end_of_prompt(offer.tokenizer, ids));
    if (!start.empty())
      std::ranges::copy(offer.tokenizer.encode_part(start, false, false), std::back_inserter(ids));
    return ids;
  } catch (const InputError& error) {
    throw ApiError({400, "messages"}, "messages: {}", error.what());
  }
}

std::vector<int32_t> encode_text_or_ids(const Json& prompt, const Offer& offer) {
  const auto is_id = [](const Json& id) {
    return id.is_number_integer() && id.get<uint64_t>() <= INT32_MAX;
  };
  if (prompt.is_array() && std::ranges::all_of(prompt, is_id))
    return prompt.get<std::vector<int32_t>>();
  if (!prompt.is_string())
    throw ApiError({400, "prompt"},
                   "prompt: give a text, a list of token ids, or a list of either");
  try {
    return data::encode_raw_prompt(offer.tokenizer, prompt.get<std::string>());
  } catch (const InputError& error) {
    throw ApiError({400, "prompt"}, "prompt: {}", error.what());
  }
}

}  // namespace

int64_t Order::prompt_tokens() const {
  int64_t count = 0;
  for (const generate::Request& request : requests) count += std::ssize(request.prompt);
  return count;
}

Order read_chat_order(std::string_view body, const Catalog& catalog) {
  Parameters parameters(body);
  Order order{.is_chat = true};
  generate::Request request = read_shared(parameters, catalog, order);
  const Offer& offer = *order.offer;
  request.max_tokens =
      parameters.integer("max_completion_tokens", 1, INT32_MAX).value_or(request.max_tokens);
  const int64_t top = parameters.integer("top_logprobs", 0, kMostTopLogprobs).value_or(0);
  if (parameters.flag("logprobs")) {
    order.top_logprobs = top;
  } else if (top > 0) {
    throw ApiError({400, "top_logprobs"}, "top_logprobs: set `logprobs` to true as well");
  }
  parameters.allow_only("functions", "[[]]");
  parameters.allow_only("function_call", R"(["none", "auto"])");
  for (const char* name : {"audio", "moderation", "verbosity", "web_search_options"}) {
    parameters.allow_only(name);
  }
  parameters.allow_only("modalities", R"([["text"]])");
  parameters.allow_only("store", "[false]");
  parameters.ignore({"metadata", "prediction", "prompt_cache_key", "prompt_cache_options",
                     "prompt_cache_retention", "safety_identifier", "service_tier"});
  const Json variables = read_variables(parameters, offer);
  const Json& messages = parameters.require("messages");
  parameters.refuse_the_rest();
  add_prompt(order, std::move(request), encode_messages(messages, variables, order), offer);
  order.guidance.compile(catalog.grammars, offer);
  return order;
}

Order read_completion_order(std::string_view body, const Catalog& catalog) {
  Parameters parameters(body);
  Order order{.echoes = parameters.flag("echo")};
  const generate::Request request = read_shared(parameters, catalog, order);
  const Offer& offer = *order.offer;
  order.top_logprobs = parameters.integer("logprobs", 0, kMostTopLogprobs);
  parameters.allow_only("best_of", fmt::format("[{}]", request.samples));
  parameters.allow_only("suffix", R"([""])");
  const Json& given = parameters.require("prompt");
  parameters.refuse_the_rest();

  const bool is_several = given.is_array() && !given.empty() && !given.front().is_number();
  if (is_several && std::ssize(given) * request.samples > catalog.most_answers) {
    throw ApiError({400, "prompt"},
                   "prompt: a request may ask for {} answers; send fewer, or raise --batch-size",
                   catalog.most_answers);
  }
  for (const Json& prompt : is_several ? given : Json::array({given}))
    add_prompt(order, request, encode_text_or_ids(prompt, offer), offer);
  order.guidance.compile(catalog.grammars, offer);
  return order;
}

}  // namespace hone::serve
