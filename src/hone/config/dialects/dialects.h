#pragma once

#include "hone/config/dialects/door.h"

namespace hone::config::dialects {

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

// Each adds its runs to the door.
void translate(Door& door);
void translate_tunix(Door& door);
void translate_maxtext(Door& door);
void translate_cerebras(Door& door);
void translate_pax(Door& door);

}  // namespace hone::config::dialects
