#pragma once

#include <string_view>

#include "hone/config/type.h"

// A config struct declares each key once, for the parser, the dump, the schema and the reference:
//
//   struct Optimizer {
//     std::string name = "adamw";
//     double momentum = 0.9;
//
//     void describe(Fields& field) {
//       field("name", name, "The update rule.").choices({"adamw", "sgd"});
//       field("momentum", momentum, "Help.").at_least(0).only_if(name == "sgd", "name is sgd");
//     }
//     void check(const Written& written);  // Optional: rules between keys.
//   };
//
// describe() is called many times, and must declare the same keys each time.
namespace hone::config {

struct Node;

// What a key's values must obey. The rules of a list or an optional apply to what it holds.
struct Rules {
  std::optional<double> at_least, above, below, at_most;
  Names choices;
  Named<std::string> advice;  // For words that are no choice.
  std::string unnamed;
  bool path = false;
};

// One declared key. Its methods chain.
struct Field {
  std::string name;
  Slot slot;
  std::string help;
  Rules rules;
  Names other_names;
  std::string condition;
  bool applies = true;
  bool is_required = false;
  bool is_shorthand = false;
  bool is_free_on_resume = false;
  bool has_fixed_default = true;

  Field& at_least(double bound);
  Field& above(double bound);
  Field& below(double bound);
  Field& at_most(double bound);

  // For a string: the words allowed, in any letter case.
  Field& choices(Names words);
  // What to tell of words that are no choice, and not misspelt either. `{}` is the word.
  Field& instead(const Names& words, const std::string& advice);
  // For a string: a leading ~/ is the home folder.
  Field& path();
  // For a Named<T>: a value that is no map stands for {key: value}.
  Field& unnamed(std::string key);

  Field& required();
  // In place of the struct's map, a lone value stands for {this key: value}. Where two keys are
  // marked, a list goes to the one that holds a list.
  Field& shorthand();
  // Unless `holds`, the key is refused when written and left out of the dump. `when` completes
  // the sentence "applies only when ...".
  Field& only_if(bool holds, std::string when);
  // What other programs call the key. These are not accepted, but the error suggests this key.
  Field& known_as(Names names);
  // The key, with all below it, does not change a run's result.
  Field& free_on_resume();
  // Other keys decide its default, so the schema and the reference state none.
  Field& default_varies();
};

class Fields {
 public:
  // The keys of a struct, as its present values decide them.
  explicit Fields(Slot structure);

  template <class T>
  Field& operator()(std::string_view name, T& value, std::string_view help) {
    return add(name, slot_of(value), help);
  }

  // Takes every key that is not declared.
  void rest(RawJson& others) { others_ = &others; }
  // A key that is known but cannot be used.
  void refuse(std::string name, std::string reason);

  const std::vector<Field>& all() const { return fields_; }
  const Field* find(std::string_view name) const;
  RawJson* others() const { return others_; }
  const Named<std::string>& refused() const { return refused_; }

 private:
  Field& add(std::string_view name, Slot slot, std::string_view help);

  std::vector<Field> fields_;
  RawJson* others_ = nullptr;
  Named<std::string> refused_;
};

// What the user wrote for one struct. Its check() gets this after every key is read, and may fill
// in defaults that depend on other keys. A `key` is relative to the struct and may be dotted.
class Written {
 public:
  Written(const Node& node, std::string prefix) : node_(node), prefix_(std::move(prefix)) {}

  // Whether the key was given a value other than null.
  bool has(std::string_view key) const;
  // Higher for a stronger layer, and -1 if the key was not written.
  int strength(std::string_view key) const;
  // Throws the InputError "file:line: full.key: problem". An empty key is the struct itself.
  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const;

 private:
  const Node& node_;
  std::string prefix_;
};

void parse_into(Slot structure, const RawJson& options, std::string_view prefix);

// Reads a plug-in's options as the config is read; errors name the key as `prefix`.key.
template <class T>
void parse_into(T& structure, const RawJson& options, std::string_view prefix) {
  parse_into(slot_of(structure), options, prefix);
}

}  // namespace hone::config
