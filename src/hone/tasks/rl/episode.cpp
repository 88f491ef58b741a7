#include "hone/tasks/rl/episode.h"

namespace hone::tasks {
namespace {

auto sent_fields(auto& it) {
  return std::tie(it.prompt, it.tokens, it.labels, it.log_probabilities, it.entropy, it.text,
                  it.ending, it.is_cut_off, it.turns, it.opening, it.messages, it.calls,
                  it.failures, it.runs, it.faults, it.first_fault);
}

}  // namespace

void Episode::add_reply(const generate::Completion& reply) {
  tokens.insert(tokens.end(), reply.tokens.begin(), reply.tokens.end());
  labels.insert(labels.end(), reply.tokens.begin(), reply.tokens.end());
  log_probabilities.insert(log_probabilities.end(), reply.log_probabilities.begin(),
                           reply.log_probabilities.end());
  entropy += reply.entropy;
  ending = name_of(reply.ending);
  is_cut_off = reply.is_cut_off();
  ++turns;
}

void Episode::add_results(std::span<const int32_t> ids) {
  tokens.insert(tokens.end(), ids.begin(), ids.end());
  labels.resize(tokens.size(), data::kUnscored);
}

Sample Episode::as_sample(const data::Prompt& of, int64_t number) const {
  if (messages.is_null()) return {&of, number, text, tokens};
  return {&of, number, text, tokens, nullptr, &opening, &messages, &outcome};
}

Json Episode::to_json() const {
  Json sent = Json::array();
  std::apply([&](const auto&... field) { (sent.push_back(field), ...); }, sent_fields(*this));
  sent.push_back(verdict.total ? Json(*verdict.total) : Json());
  for (const Score& part : verdict.parts) sent.push_back(part ? Json(*part) : Json());
  return sent;
}

Episode Episode::from_json(const Json& sent) {
  const auto score = [](const Json& it) { return it.is_null() ? Score() : it.get<double>(); };
  Episode episode;
  auto next = sent.begin();
  std::apply([&](auto&... field) { ((next++)->get_to(field), ...); }, sent_fields(episode));
  episode.verdict.total = score(*next++);
  std::transform(next, sent.end(), std::back_inserter(episode.verdict.parts), score);
  return episode;
}

}  // namespace hone::tasks
