#include "hone/serve/grammars.h"

#include <utility>

#include "hone/base/base64.h"
#include "hone/base/strings.h"
#include "hone/serve/api_error.h"

namespace hone::serve {
namespace {

constexpr const char* kGrammarScript =
#include "hone/serve/grammars.py.inc"
    ;

Json vocabulary_of(const Offer& offer) {
  Json tokens = Json::array();
  Json special = offer.defaults.stop_ids;
  for (int32_t id = 0; id < offer.architecture->vocab_size; ++id) {
    const std::string_view text = offer.tokenizer.token_text(id);
    tokens.push_back(to_base64(text));
    if (text.empty() || offer.tokenizer.is_special(id) || offer.tokenizer.is_control(id))
      special.push_back(id);
  }
  return {{"tokens", std::move(tokens)},
          {"special", std::move(special)},
          {"stops", offer.defaults.stop_ids}};
}

std::string mask_in(const Json& answer) {
  return from_base64(answer.get_ref<const std::string&>()).value();
}

}  // namespace

Grammars::Grammars() : helper_(kGrammarScript, "llguidance") {}

Json Grammars::ask(Json request, const std::string& origin) {
  constexpr double kSeconds = 30;
  {
    const std::scoped_lock lock(release_mutex_);
    request["released"] = std::exchange(released_, {});
  }
  return helper_.ask(request, origin, kSeconds);
}

std::shared_ptr<const Grammars::Compiled> Grammars::compile(const Offer& offer, const Json& source,
                                                            const char* parameter) {
  if (const size_t size = dump_json(source).size(); size > kMostBytes) {
    throw ApiError({400, parameter}, "{}: has {}, and the limit is {}; make it smaller", parameter,
                   format_bytes(static_cast<int64_t>(size)), format_bytes(kMostBytes));
  }
  if (offer.defaults.stop_ids.empty())
    throw ApiError({400, parameter}, "{}: the model has no token that ends an answer", parameter);
  const std::scoped_lock lock(mutex_);
  Json request = {{"compile", ++compiled_}, {"model", offer.defaults.adapter}, {"source", source}};
  Json answer;
  try {
    answer = ask(request, parameter);
    if (answer.is_null()) {
      request["vocabulary"] = vocabulary_of(offer);
      answer = ask(std::move(request), parameter);
    }
  } catch (const InputError& error) {
    throw ApiError({400, parameter}, "{}", error.what());
  } catch (const Error& error) {
    throw ApiError({500, parameter}, "{}", error.what());
  }
  const auto release = [this](const Compiled* grammar) {
    const std::unique_ptr<const Compiled> owner(grammar);
    const std::scoped_lock releasing(release_mutex_);
    released_.push_back(grammar->number);
  };
  return {new Compiled{compiled_, mask_in(answer)}, release};
}

void Grammars::advance(std::span<Cursor* const> cursors) {
  Json steps = Json::array();
  for (Cursor* cursor : cursors)
    steps.push_back({cursor->grammar->number, cursor->choice, std::exchange(cursor->unread, {})});
  const std::scoped_lock lock(mutex_);
  try {
    for (size_t i = 0; const Json& answer : ask({{"steps", std::move(steps)}}, "the grammar")) {
      Cursor& cursor = *cursors[i++];
      if (answer.is_string()) cursor.mask = mask_in(answer);
      if (answer.is_object()) cursor.failure = answer.at("error");
    }
  } catch (const Error& error) {
    for (Cursor* cursor : cursors) cursor->failure = error.what();
  }
}

}  // namespace hone::serve
