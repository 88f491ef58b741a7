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

}  // namespace

void hone_serve(const ServeArguments& arguments) {
  if (arguments.cache_gib && std::isnan(*arguments.cache_gib))
    throw InputError("--cache-gib: give a number");

  // What is quick to refuse comes before the model.
  const serve::Access access(arguments.host, arguments.key_file);
  serve::HttpServer http(arguments.host, arguments.port, arguments.max_request_bytes);
  const Speaker speaker(arguments);
  const serve::Offer offer{.name = arguments.name.empty() ? arguments.model : arguments.name,
                           .insists_on_name = !arguments.name.empty(),
                           .architecture = &speaker.model.decoder.architecture(),
                           .tokenizer = &speaker.tokenizer,
                           .defaults = speaker.request,
                           .most_answers = arguments.batch_size};
  generate::Engine engine = speaker.make_engine(arguments.batch_size);
  serve::Scheduler scheduler(
      engine, offer,
      {arguments.batch_size, arguments.queue_size, cache_bytes_of(arguments, speaker)});

  if (!access.is_local()) log::warn("the key travels in plain HTTP; put a proxy with TLS in front");
  if (!speaker.tokenizer.has_chat_template() && !data::takes_plain_prompts(speaker.tokenizer))
    log::info("the model has no chat template, so only /v1/completions will answer");
  log::info("serving {} {}; Ctrl-C stops", offer.name,
            access.has_key() ? "to those who have the API key" : "to this machine");
  const StopSignals signals;
  show(http.url() + "/v1\n");
  http.serve_during(serve::make_api(access, offer, scheduler),
                    arguments.batch_size + arguments.queue_size,
                    [&] { scheduler.run(StopSignals::received); });
  log::info("stopped");
}

}  // namespace hone::cli
