#include "hone/text/jinja/render.h"

#include "hone/base/error.h"
#include "hone/text/jinja/evaluator.h"
#include "hone/text/jinja/limits.h"
#include "hone/text/jinja/printing.h"

namespace hone::text::jinja {

Rendering render(const Block& program, const Variables& variables, std::time_t now) {
  return Evaluator(now).render(program, variables);
}

Rendering Evaluator::render(const Block& program, const Variables& variables) {
  const WorkLimit limit;
  try {
    for (const auto& [name, value] : variables) scopes_.set(name, value);
    run(program);
  } catch (const InputError& error) {
    throw InputError("line {}: {}", line_, error.what());
  }
  if (has_captured_generation_) result_.generations.clear();
  return std::move(result_);
}

Evaluator::Flow Evaluator::run(const Block& block) {
  const Level level(depth_, kMaxRecursion);
  for (const Statement& statement : block) {
    spend(sizeof(Value));
    if (const Flow flow = run(statement); flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Evaluator::Flow Evaluator::run(const Statement& statement) {
  using enum Statement::Kind;
  const std::vector<Expression>& expressions = statement.expressions;
  switch (statement.kind) {
    case kOutput:
    case kFilter:
      print(*out_, value_of(statement));
      break;
    case kIf: {
      size_t branch = 0;
      while (branch < expressions.size() && !evaluate(expressions[branch]).truthy()) ++branch;
      return run(statement.blocks[branch]);
    }
    case kFor:
      return run_loop(statement);
    case kSet:
      assign(expressions[0], value_of(statement));
      break;
    case kMacro:
      assign(expressions[0], Value(Callable{expressions[0].text, &statement, scopes_.current()}));
      break;
    case kGeneration:
      run_generation(statement.blocks[0]);
      break;
    case kBreak:
      return Flow::kBreak;
    case kContinue:
      return Flow::kContinue;
  }
  return Flow::kNext;
}

Value Evaluator::value_of(const Statement& statement) {
  if (!statement.blocks.empty()) block_text_ = capture(statement.blocks[0]);
  return evaluate(statement.expressions.back());
}

Value Evaluator::capture(const Block& block) {
  const Scopes::Inner scope(scopes_);
  std::string text;
  std::string* const outer = std::exchange(out_, &text);
  run(block);
  out_ = outer;
  return Value(std::move(text));
}

void Evaluator::run_generation(const Block& block) {
  const Scopes::Inner scope(scopes_);
  const size_t begin = out_->size();
  run(block);
  has_captured_generation_ |= out_ != &result_.text;
  result_.generations.push_back({begin, out_->size()});
}

void Evaluator::count_iteration() {
  if (++iterations_ > kMaxIterations) {
    throw InputError("loops and macros run more than {} times", kMaxIterations);
  }
}

Evaluator::Flow Evaluator::run_loop(const Statement& loop) {
  auto list = evaluate(loop.expressions[1]).iterate();
  if (loop.expressions.size() > 2) {
    Items chosen;
    for (const Value& item : list->items) {
      count_iteration();
      const Scopes::Inner scope(scopes_);
      assign(loop.expressions[0], item);
      if (evaluate(loop.expressions[2]).truthy()) chosen.push_back(item);
    }
    list = Value::list(std::move(chosen)).iterate();
  }
  bool finished_a_pass = false;  // Jinja runs `else` unless a pass reaches the body's end.
  for (Loop state{list, 0}; state.index < std::ssize(list->items); ++state.index) {
    const Flow flow = run_pass(loop, state);
    if (flow == Flow::kBreak) break;
    finished_a_pass |= flow == Flow::kNext;
  }
  if (finished_a_pass) return Flow::kNext;
  const Scopes::Inner scope(scopes_);
  return run(loop.blocks[1]);
}

Evaluator::Flow Evaluator::run_pass(const Statement& loop, const Loop& state) {
  count_iteration();
  const Value& item = state.list->items[state.index];
  const Scopes::Inner scope(scopes_);
  assign(loop.expressions[0], item);
  scopes_.set("loop", Value(state));
  const Dict* dict = item.as_dict();
  if (dict == nullptr || dict->tag < 0 || in_tagged_pass_ || out_ != &result_.text) {
    return run(loop.blocks[0]);
  }
  const size_t begin = out_->size();
  in_tagged_pass_ = true;
  const Flow flow = run(loop.blocks[0]);
  in_tagged_pass_ = false;
  if (out_->size() > begin) result_.passes.push_back({dict->tag, {begin, out_->size()}});
  return flow;
}

void Evaluator::assign(const Expression& target, Value value) {
  line_ = target.line;
  if (target.kind == Expression::Kind::kVariable) {
    scopes_.set(target.text, std::move(value));
  } else if (target.kind == Expression::Kind::kAttribute) {
    const Value object = evaluate(target.operands[0]);
    if (!object.is<Namespace>()) object.refuse_as("a namespace");
    set_entry(*object.get<Namespace>()->entries, Value::borrow(target.text), std::move(value));
  } else {
    const auto list = value.iterate();
    if (list->items.size() != target.operands.size()) {
      throw InputError("{} values are given for {} names", list->items.size(),
                       target.operands.size());
    }
    for (size_t i = 0; i < list->items.size(); ++i) assign(target.operands[i], list->items[i]);
  }
}

}  // namespace hone::text::jinja
