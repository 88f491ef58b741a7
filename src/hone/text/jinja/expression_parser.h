#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "hone/text/jinja/lexer.h"
#include "hone/text/jinja/syntax.h"

namespace hone::text::jinja {

// A cursor over tokens that reads expressions. `line` follows it, for the caller's messages.
class ExpressionParser {
 public:
  ExpressionParser(std::vector<Token> tokens, int& line);

  const Token& peek(size_t ahead = 0) const;
  bool at(std::string_view word) const;  // A name or a symbol.
  bool accept(std::string_view word);
  bool accept(Token::Kind kind);
  void expect(std::string_view word);
  std::string expect(Token::Kind kind, std::string_view needed);

  // Expressions separated by commas are a tuple. A `for` keeps the `if` that follows for itself.
  Expression expressions(bool with_conditional = true);
  Expression conditional();
  // What `set` and `for` assign to: a name, `namespace.name`, or a tuple of targets.
  Expression target();
  Expression filter(Expression value);

  template <class... Operands>
  Expression node(Expression::Kind kind, std::string text, Operands... operands) const {
    Expression result{.kind = kind, .text = std::move(text), .line = line_};
    (adopt(result, std::move(operands)), ...);
    return result;
  }
  Expression constant(Value value) const;

 private:
  static void adopt(Expression& parent, Expression operand);
  const Token& advance();
  [[noreturn]] void refuse(std::string_view needed) const;

  Expression logic(Expression::Kind kind);
  Expression negation();
  Expression comparison();
  Expression arithmetic(int precedence);
  Expression unary();
  Expression primary();
  Expression collection(Expression::Kind kind, std::string_view closing);
  Expression postfix(Expression value);
  Expression subscript(Expression object);
  Expression test(Expression value);
  Expression with_arguments(Expression call);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
  int& line_;
};

}  // namespace hone::text::jinja
