#pragma once

#include <memory>
#include <string>

#include "hone/train/callback.h"

// Each is a CallbackFactory, in the file of its name.
namespace hone::train {

std::unique_ptr<Callback> make_progress(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_jsonl(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_lines(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_tensorboard(const config::Plugin& entry, const std::string& key);

}  // namespace hone::train
