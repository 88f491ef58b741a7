#pragma once

#include "hone/dialects/translation.h"

namespace hone::dialects {

// A source's command line: its name, and the words after its program's.
struct Command {
  std::string dialect;
  Names words;
};

// The command that `hone train FILE WORDS` stands for, unless the file is native. `content` is null
// if there is no such file.
std::optional<Command> recognize(const fs::path& file, const Node* content, Names words);

// Moves the native overrides out of its words.
Names take_overrides(Command& command);

// Each adds its runs to the translation.
void translate(Translation& translation);
void translate_tunix(Translation& translation);
void translate_maxtext(Translation& translation);
void translate_cerebras(Translation& translation);
void translate_pax(Translation& translation);
void translate_axolotl(Translation& translation);
void translate_llamafactory(Translation& translation);
void translate_trl(Translation& translation);

}  // namespace hone::dialects
