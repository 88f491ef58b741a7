#pragma once

#include <memory>
#include <string>

#include "hone/train/callback.h"

// Each is a CallbackFactory, in the file of its name.
namespace hone::train {

std::unique_ptr<Callback> make_check_loss(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_norms(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_rates(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_optimizer_values(const config::Plugin& entry,
                                                const std::string& key);
std::unique_ptr<Callback> make_early_stopping(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_keep_best(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_samples(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_show_model(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_profile(const config::Plugin& entry, const std::string& key);

// For an entry that names a Python file.
std::unique_ptr<Callback> make_python_callback(const config::Plugin& entry, const std::string& key);

// For eval.metrics.
std::unique_ptr<Callback> make_answers();
// For model.lora.shared_a.
std::unique_ptr<Callback> make_shared_adapters();

// Whether something done every `every` steps, and at the end, is done in this step.
inline bool is_due(const Run& run, int64_t every) {
  return run.step % every == 0 || run.is_ending();
}

}  // namespace hone::train
