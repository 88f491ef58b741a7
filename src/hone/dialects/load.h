#pragma once

#include "hone/config/load.h"
#include "hone/config/loaded.h"

// All that the rest of hone asks of this folder.
namespace hone::dialects {

// As config::load(), which recognises the files of other trainers too. In place
// of a file it takes a dialect's name, and then that system's arguments among the overrides.
config::Loaded load_all(const fs::path& file, std::span<const std::string> overrides,
                        const config::FindHardware& find_hardware = {});

bool is_dialect(std::string_view word);
// Whether these arguments of a dialect ask for an evaluation, and not for training.
bool asks_to_evaluate(std::string_view dialect, config::Names words);

// For a caller that takes one run. It logs the notes.
config::Config load(const fs::path& file, std::span<const std::string> overrides = {});
// config::merge_layers() of a file that must be native. The path may be empty.
config::Node merge_native_layers(const fs::path& file, std::span<const std::string> overrides);

// The manual's page of foreign keys.
std::string dialect_page();

}  // namespace hone::dialects
