#pragma once

#include <CLI/App.hpp>

#include <string>
#include <vector>

// The command lines of Tunix, MaxText, Cerebras and Pax, whose flags CLI11 must not read.
namespace hone::cli {

// For help and completion; `train` and `eval` do their work.
void add_dialects(CLI::App& app);

// Rewrites the arguments so that the other system's words reach the config as they are.
std::vector<std::string> route_foreign_words(const CLI::App& app, std::vector<std::string> words);

}  // namespace hone::cli
