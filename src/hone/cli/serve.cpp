#include "hone/base/log.h"
#include "hone/base/signals.h"
#include "hone/base/strings.h"
#include "hone/cli/answers.h"
#include "hone/serve/api.h"

namespace hone::cli {
namespace {

// Half of what the loaded model leaves. Reading a long prompt takes from the rest.
int64_t cache_bytes_of(const ServeArguments& arguments, const Speaker& speaker) {
  constexpr int64_t kLeast = int64_t{64} << 20;
  const int64_t left =
      speaker.gpu ? speaker.gpu->memory - speaker.context.backend->peak_memory().value_or(0)
                  : usable_memory() - peak_resident_memory();
  if (!arguments.cache_gib) return std::max(left / 2, kLeast);
  const auto asked = static_cast<int64_t>(*arguments.cache_gib * 0x1p30);
  if (asked > left)
    log::warn("--cache-gib: only {} is free beside the model",
              format_bytes(std::max<int64_t>(left, 0)));
  return asked;
}

// Each is a name and a source.
config::Named<std::string> named_adapters(const ServeArguments& arguments,
                                          const std::string& base_name) {
  config::Named<std::string> adapters;
  config::Names names = {base_name};
  for (const std::string& given : arguments.adapters) {
    const size_t equals = given.find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == given.size())
      throw InputError("--adapter: got `{}`; write NAME=RUN", given);
    const std::string name = given.substr(0, equals);
    if (std::ranges::count(names, name) > 0)
      throw InputError("--adapter: two models are named `{}`; rename one", name);
    names.push_back(name);
    adapters.emplace_back(name, given.substr(equals + 1));
  }
  return adapters;
}

serve::Offer offer_adapter(const std::string& name, const std::string& source,
                           ServeArguments arguments, const Speaker& base,
                           generate::Engine& engine) {
  arguments.model = source;
  const Speaker own(arguments, base);
  if (!own.model.lora || own.model.stored_adapter)
    throw InputError(
        "--adapter: {} is no LoRA adapter that leaves its base as it is; serve it by itself",
        source);
  if (own.base_checksum != base.base_checksum) {
    throw InputError(
        "--adapter: {} was trained on other weights than {} has, or on quantised ones; serve it by "
        "itself",
        source, base.model.base.source);
  }
  // A GPU keeps adapters within their layers' matrices.
  generate::Request defaults = own.request;
  defaults.adapter = engine.add_adapter(own.model.decoder, /*shares_base=*/!base.gpu);
  return {name, &base.model.decoder.architecture(), own.tokenizer, defaults};
}

}  // namespace

void hone_serve(const ServeArguments& arguments) {
  if (arguments.cache_gib && std::isnan(*arguments.cache_gib))
    throw InputError("--cache-gib: give a number");

  // What is quick to refuse comes before the model.
  const serve::Access access(arguments.host, arguments.key_file);
  serve::HttpServer http(arguments.host, arguments.port, arguments.max_request_bytes);
  const std::string name = arguments.name.empty() ? arguments.model : arguments.name;
  const config::Named<std::string> adapters = named_adapters(arguments, name);
  const Speaker speaker(arguments, /*is_base=*/!adapters.empty());
  serve::Grammars grammars;
  serve::Catalog catalog{
      .offers = {{name, &speaker.model.decoder.architecture(), speaker.tokenizer, speaker.request}},
      .insists_on_name = !arguments.name.empty() || !adapters.empty(),
      .most_answers = arguments.batch_size,
      .grammars = grammars};
  std::optional<serve::Scheduler> scheduler;
  // A CPU's products are near their peak from 256 rows on.
  generate::Engine engine(speaker.model.decoder, speaker.context,
                          {.tokenizer = &speaker.tokenizer,
                           .most_sequences = arguments.batch_size,
                           .packs_weights = true,
                           .before_step = [&] { scheduler->update_masks(); },
                           .prompt_tokens_per_step = speaker.gpu ? 4096 : 256,
                           .is_repeatable = !speaker.gpu});
  for (const auto& [own_name, source] : adapters)
    catalog.offers.push_back(offer_adapter(own_name, source, arguments, speaker, engine));
  scheduler.emplace(
      engine, catalog,
      serve::Scheduler::Limits{arguments.batch_size, arguments.queue_size,
                               cache_bytes_of(arguments, speaker), arguments.prefix_tokens});

  if (!access.is_local()) log::warn("the key travels in plain HTTP; put a proxy with TLS in front");
  if (!speaker.tokenizer.has_chat_template() && !data::takes_plain_prompts(speaker.tokenizer))
    log::info("the model has no chat template, so only /v1/completions will answer");
  log::info("serving {} {}; Ctrl-C stops", name,
            access.has_key() ? "to those who have the API key" : "to this machine");
  const StopSignals signals;
  show(http.url() + "/v1\n");
  http.serve_during(serve::make_api(access, catalog, *scheduler),
                    arguments.batch_size + arguments.queue_size,
                    [&] { scheduler->run(StopSignals::received); });
  log::info("stopped");
}

}  // namespace hone::cli
