#pragma once

#include <CLI/App.hpp>

#include <span>
#include <string>

// Shell completion. Each script asks `hone __complete WORD...`, so none can fall behind the
// program.
namespace hone::cli {

inline constexpr std::string_view kCompleteWord = "__complete";

// The arguments and the work of `hone completion`.
void declare_completion(CLI::App& command);

// A line for each way to finish the last word: the whole word, a tab and its help. With no lines,
// the shell offers files.
void print_candidates(CLI::App& app, std::span<char* const> words);

}  // namespace hone::cli
