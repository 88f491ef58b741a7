#include "hone/tasks/tools/conversations.h"

#include "hone/base/signals.h"
#include "hone/base/strings.h"
#include "hone/base/urls.h"
#include "hone/text/jinja/printing.h"
#include "hone/text/messages.h"
#include "hone/text/replies.h"

namespace hone::tasks {
namespace {

bool has_error(const Json& answer) { return !answer.value("error", Json()).is_null(); }

std::string cut_to(std::string text, int64_t most_bytes) {
  if (std::ssize(text) <= most_bytes) return text;
  size_t end = most_bytes;
  while (end > 0 && (static_cast<unsigned char>(text[end]) & 0xC0) == 0x80) --end;
  text.resize(end);
  return text + "\n[cut off: the rest is too long]";
}

// In TRL's words, so that a model which was trained there knows them.
std::string error_for_model(const Json& error) {
  const Json told = {{"error", redact_urls(text::spelled(error))}};
  std::string printed;
  text::jinja::print(printed, text::jinja::Value::from_json(told));
  return printed;
}

Json message_of(const text::ReplyParts& parts) {
  Json message = {{"role", "assistant"}, {"content", parts.content}};
  if (!parts.reasoning.empty()) message["reasoning_content"] = parts.reasoning;
  for (const Json& call : parts.calls)
    message["tool_calls"].push_back({{"type", "function"}, {"function", call}});
  return message;
}

// One sample, from its opening to its end.
// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct Conversation {
  enum class Waits { kForModel, kForCalls, kForStep, kForClose };

  const Start* start;
  int64_t sample;
  Opening opening;
  Episode episode;
  generate::Request request;                      // Of a turn after the first.
  std::optional<generate::CachedSequence> cache;  // Between turns.
  Waits waits = Waits::kForModel;
  // For each call of the last reply: its name, and an answer unless a tool is to give one.
  std::vector<std::pair<std::string, Json>> calls;
  bool is_closed = false;  // The last reply, by a stop token.
  int64_t requests = 0;
  std::optional<double> reward;  // The sum of the steps'.

  Random random() const { return Random(start->request.sampling.seed).fork("turns").fork(sample); }

  Json next_request(const char* event, const Json& more = Json::object()) {
    // The samples of a prompt are compared, so an environment is to draw the same task for all.
    const Random draw = requests == 0 && std::string_view(event) == "reset"
                            ? Random(start->request.sampling.seed)
                            : random();
    Json all = {{"event", event},
                {"episode", fmt::format("{:016x}", random().bits(0))},
                {"seed", draw.fork("tools").bits(requests++) >> 33}};
    all.update(more);
    return all;
  }
};

class Conversations {
 public:
  Conversations(const Speakers& speakers, std::span<const Start> starts)
      : with_(speakers),
        keys_(speakers.keys),
        turns_(speakers.tokenizer, starts[0].request.stop_ids),
        resumes_at_once_(speakers.engine.answers_alike_in_any_batch()) {
    for (const Start& start : starts) {
      for (int64_t sample = 0; sample < start.request.samples; ++sample)
        all_.push_back({&start, sample});
    }
  }

  // Where a batch changes an answer's bits, turns resume together once every tool has answered, so
  // that no clock decides the batches.
  std::vector<Episode> run() {
    using enum ToolPool::Wait;
    open_all();
    while (started_ < all_.size() || live_ > 0 || posted_ > 0) {
      while (started_ < all_.size() && live_ < with_.most_samples) start_group();
      with_.engine.step();
      for (const auto& [index, reply] : std::exchange(replies_, {})) take_reply(index, reply);
      const bool is_idle = with_.engine.is_idle();
      if (posted_ == 0 || (!resumes_at_once_ && !is_idle)) continue;
      const bool has_room = started_ < all_.size() && live_ < with_.most_samples;
      const ToolPool::Wait wait = is_idle && !has_room ? kForOne : kNot;
      for (const auto& [index, answers] : take(resumes_at_once_ ? wait : kForAll))
        take_answers(index, answers);
    }
    std::vector<Episode> episodes;
    episodes.reserve(all_.size());
    for (Conversation& it : all_) episodes.push_back(std::move(it.episode));
    return episodes;
  }

 private:
  void post(int64_t index, std::vector<Json> requests) {
    ++posted_;
    if (with_.lockstep.rank() == 0) with_.toolbox.pool().post(index, std::move(requests));
  }

  ToolPool::Answers take(ToolPool::Wait wait) {
    ToolPool::Answers answers = with_.toolbox.pool().take(wait);
    // A signal ends the calls under way, whose answers would then be wrong.
    const bool is_stopped = StopSignals::received();
    const Json shared = with_.lockstep.all_gather_object({is_stopped, answers})[0];
    if (shared[0]) throw train::TaskError("stopped during a call of a tool");
    shared[1].get_to(answers);
    posted_ -= std::ssize(answers);
    return answers;
  }

  [[noreturn]] static void fail(const Conversation& it, std::string_view problem) {
    throw train::TaskError("sample {} of {}: {}", it.sample + 1, it.start->prompt->origin, problem);
  }

  void open_all() {
    for (int64_t i = 0; keys_.environment && i < std::ssize(all_); ++i) {
      Conversation& it = all_[i];
      post(i, {it.next_request("reset", {{"row", it.start->row},
                                         {"group", it.start->group},
                                         {"sample", it.sample + 1}})});
    }
    ToolPool::Answers resets = take(ToolPool::Wait::kForAll);
    for (int64_t i = 0; i < std::ssize(all_); ++i) {
      Conversation& it = all_[i];
      const Json reset = keys_.environment ? resets[i][0] : Json::object();
      if (has_error(reset)) fail(it, "the environment's reset failed: " + Toolbox::fault_in(reset));
      try {
        it.opening = it.sample > 0 && resets[i] == resets[i - 1]
                         ? all_[i - 1].opening
                         : with_.toolbox.open(*it.start->prompt, reset, turns_);
      } catch (const InputError& error) {
        fail(it, error.what());
      }
      const int64_t length = std::ssize(it.opening.tokens);
      if (length >= with_.max_positions) {
        fail(it, fmt::format("with its tools and its observation the prompt has {} tokens, and the "
                             "model {} positions; shorten it",
                             length, with_.max_positions));
      }
      longest_ = std::max(longest_, length + keys_.max_new_tokens);
      it.episode = {.prompt = it.opening.tokens,
                    .opening = it.opening.messages,
                    .messages = Json::array(),
                    .outcome = Json::object()};
    }
  }

  generate::Engine::Listener listener() {
    return {[this](const generate::Engine::Progress& progress) {
      if (!progress.has_ended) return true;
      const int64_t index = static_cast<int64_t>(progress.place.request) + progress.place.sample;
      all_[index].cache = progress.cache;
      replies_.emplace_back(index, progress.answer);
      return true;
    }};
  }

  // Samples with the same opening share its computation.
  void start_group() {
    const int64_t samples = all_[started_].start->request.samples;
    const std::span<Conversation> group(&all_[started_], samples);
    const bool are_alike = std::ranges::all_of(group, [&](const Conversation& it) {
      return it.opening.tokens == group[0].opening.tokens;
    });
    for (Conversation& it : group.first(are_alike ? 1 : samples)) {
      generate::Request& request = first_requests_.emplace_back(it.start->request);
      request.prompt = it.opening.tokens;
      request.longest = longest_;
      if (!are_alike) {
        request.samples = 1;
        request.sampling.seed = it.random().fork("replies").bits(0);
      }
      with_.engine.add(request, started_ + it.sample, listener());
    }
    started_ += samples;
    live_ += samples;
  }

  void take_reply(int64_t index, const generate::Completion& reply) {
    Conversation& it = all_[index];
    Episode& episode = it.episode;
    it.is_closed = reply.ending == generate::Ending::kStopToken;
    const auto spoken = std::span(reply.tokens).first(reply.tokens.size() - (it.is_closed ? 1 : 0));
    const text::ReplyParts parts =
        text::parse_reply(with_.tokenizer, episode.turns == 0 ? episode.prompt : it.request.prompt,
                          spoken, it.opening.tools);
    episode.add_reply(reply);
    episode.text = parts.calls.empty() ? reply.text(with_.tokenizer) : parts.content;
    episode.messages.push_back(message_of(parts));
    const bool has_calls = !parts.calls.empty() || parts.malformed > 0;
    if (reply.is_cut_off() || (!has_calls && !with_.toolbox.takes_steps())) {
      end(index);
    } else if (!has_calls) {
      it.waits = Conversation::Waits::kForStep;
      post(index,
           {it.next_request("step", {{"text", episode.text}, {"tokens", episode.tokens.size()}})});
    } else if (episode.turns == keys_.max_turns) {
      end(index, Episode::kOutOfTurns);
    } else {
      call(index, parts);
    }
  }

  void call(int64_t index, const text::ReplyParts& parts) {
    Conversation& it = all_[index];
    const auto refuse = [&](const std::string& name, const std::string& problem) {
      it.calls.emplace_back(name, Json{{"error", problem}, {"refused", true}});
    };
    std::vector<Json> requests;
    it.calls.clear();
    for (const Json& call : parts.calls) {
      const std::string name = text::spelled(call["name"]);
      if (std::ranges::count(it.opening.tools, call["name"], text::name_of_tool) == 0) {
        refuse("unknown", fmt::format("Tool {:.100} not found.", name));
      } else if (!call["arguments"].is_object()) {
        refuse(name, "The arguments must be a JSON object.");
      } else {
        it.calls.emplace_back(name, Json());
        requests.push_back(it.next_request("call", call));
      }
    }
    for (int i = 0; i < parts.malformed; ++i) refuse("unknown", "The call is malformed.");
    it.waits = Conversation::Waits::kForCalls;
    requests.empty() ? take_answers(index, Json::array()) : post(index, std::move(requests));
  }

  // What the model is told of an answer, which is counted.
  static std::string count(Episode& episode, const Json& answer, const char* key) {
    const bool has_run = answer.value("refused", Json()) != true;
    ++episode.calls;
    episode.runs += has_run ? 1 : 0;
    if (!has_error(answer)) return text::spelled(answer.value(key, Json("")));
    ++episode.failures;
    if (has_run && episode.faults++ == 0) episode.first_fault = Toolbox::fault_in(answer);
    return error_for_model(answer["error"]);
  }

  void add_reward(Conversation& it, const Json& answer) const {
    const Json reward = answer.value("reward", Json());
    if (reward.is_null()) return;
    if (!with_.toolbox.gives_rewards())
      fail(it,
           "the environment gave a reward that it had not announced; answer `describe` with "
           "`rewards: true`");
    if (!reward.is_number())
      fail(it, fmt::format("the environment's reward is {:.80}; give a number", dump_json(reward)));
    it.reward = it.reward.value_or(0) + reward.get<double>();
  }

  void take_answers(int64_t index, const Json& answers) {
    Conversation& it = all_[index];
    Episode& episode = it.episode;
    if (it.waits == Conversation::Waits::kForClose) {
      if (has_error(answers[0]))
        fail(it, "the environment's reward failed: " + Toolbox::fault_in(answers[0]));
      add_reward(it, answers[0]);
      episode.outcome = answers[0];
      // An endpoint may name a reward only when one is earned.
      if (it.reward || keys_.environment->is_http())
        episode.outcome["reward"] = it.reward.value_or(0);
      return;
    }
    for (const Json& answer : answers) add_reward(it, answer);
    Json messages = Json::array();
    if (it.waits == Conversation::Waits::kForStep) {
      const std::string observation = count(episode, answers[0], "observation");
      messages =
          answers[0].value("messages", Json::array({{{"role", "user"}, {"content", observation}}}));
    } else {
      for (size_t next = 0; const auto& [name, known] : it.calls) {
        const std::string result =
            count(episode, known.is_null() ? answers[next++] : known, "result");
        messages.push_back({{"role", "tool"}, {"name", name}, {"content", result}});
      }
    }
    const auto is_done = [](const Json& answer) { return answer.value("done", Json()) == true; };
    if (std::ranges::any_of(answers, is_done)) {
      end(index);
    } else if (episode.turns == keys_.max_turns) {
      end(index, Episode::kOutOfTurns);
    } else {
      go_on(index, std::move(messages));
    }
  }

  std::vector<int32_t> encode(const Conversation& it, Json& messages) const {
    try {
      if (messages.empty()) messages.push_back({{"role", "user"}, {"content", ""}});
      messages = text::normalize_messages(messages);
      Json literal = Json::array();
      for (Json& message : messages) {
        const std::string content =
            cut_to(text::spelled(message["content"]), keys_.max_result_bytes);
        message["content"] = content;
        if (message["role"] == "tool") message.emplace("name", "unknown");
        literal.emplace_back(message)["content"] = turns_.literal(content);
      }
      return turns_.follow_up(std::move(literal), it.is_closed, it.opening.options());
    } catch (const InputError& error) {
      fail(it, error.what());
    }
  }

  void go_on(int64_t index, Json messages) {
    Conversation& it = all_[index];
    Episode& episode = it.episode;
    const std::vector<int32_t> tokens = encode(it, messages);
    const int64_t length = std::ssize(episode.tokens) + std::ssize(tokens);
    if (length >= keys_.max_new_tokens ||
        std::ssize(episode.prompt) + length >= with_.max_positions) {
      episode.is_cut_off = true;
      end(index, length >= keys_.max_new_tokens ? Episode::kNoRoomForResult
                                                : name_of(generate::Ending::kLastPosition));
      return;
    }
    episode.add_results(tokens);
    episode.messages.insert(episode.messages.end(), messages.begin(), messages.end());
    it.request = it.start->request;
    it.request.prompt = episode.prompt;
    it.request.prompt.insert(it.request.prompt.end(), episode.tokens.begin(), episode.tokens.end());
    it.request.max_tokens = keys_.max_new_tokens - length;
    it.request.samples = 1;
    it.request.sampling.seed = it.random().fork("replies").bits(episode.turns);
    it.request.longest = longest_;
    it.waits = Conversation::Waits::kForModel;
    with_.engine.resume(it.request, index, listener(), *std::exchange(it.cache, std::nullopt));
  }

  void end(int64_t index, const char* ending = nullptr) {
    Conversation& it = all_[index];
    if (ending != nullptr) it.episode.ending = ending;
    it.cache.reset();
    --live_;
    it.waits = Conversation::Waits::kForClose;
    if (keys_.environment) post(index, {it.next_request("close")});
  }

  const Speakers& with_;
  const config::Reinforcement& keys_;
  text::TurnEncoder turns_;
  bool resumes_at_once_;
  std::vector<Conversation> all_;
  std::deque<generate::Request> first_requests_;                   // A group may share one.
  std::vector<std::pair<int64_t, generate::Completion>> replies_;  // Of the engine's last step.
  int64_t longest_ = 0;                                            // That any sample may become.
  size_t started_ = 0;
  int64_t live_ = 0;
  int64_t posted_ = 0;
};

}  // namespace

std::vector<Episode> converse(const Speakers& speakers, std::span<const Start> starts) {
  if (starts.empty()) return {};
  speakers.toolbox.pool().clear();  // Of a rollout that was abandoned.
  return Conversations(speakers, starts).run();
}

}  // namespace hone::tasks
