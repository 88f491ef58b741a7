#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hone/model/decoder.h"
#include "hone/text/pattern.h"

// Which modules the keys of `model.lora` mean, by peft's rules. Lists are in the decoder's order.
namespace hone::model {

// Those of `targets` that are not in `modules_to_save`. An entry that selects nothing is an
// InputError.
std::vector<std::string> select_modules(Decoder& decoder, const config::Lora& lora);
std::vector<std::string> adapted_modules(Decoder& decoder);

// In older versions of peft, `norm` also means `input_layernorm`.
enum class Ending { kWholeParts, kAnyLetters };

// Whether the module, or one that it is part of, has a name that ends in one of `endings`.
bool is_to_save(const Architecture& architecture, const std::string& module,
                const config::Names& endings, Ending kind = Ending::kWholeParts);
// The base's parameters in such modules, among which a tied head counts too.
std::vector<std::string> parameters_to_save(const Decoder& decoder, const config::Names& endings,
                                            Ending kind = Ending::kWholeParts);
std::vector<std::string> copied_parameters(const Decoder& decoder);

// peft adapts experts and routers as parameters, and not as modules. For those, the parameter's
// name.
std::optional<std::string> target_parameter(const Architecture& architecture,
                                            const std::string& module);

// The lists by which peft finds the decoder's adapters and copies again, and no others.
config::Names target_modules_of(Decoder& decoder);
config::Names target_parameters_of(Decoder& decoder);
config::Names modules_to_save_of(const Decoder& decoder);

// Each module's rank and alpha, under rank_pattern and alpha_pattern.
class LoraSizes {
 public:
  // Errors start with `prefix` and the key.
  LoraSizes(config::Lora lora, const Architecture& architecture,
            std::string prefix = "model.lora.");

  int64_t rank(const std::string& module) const;
  double alpha(const std::string& module) const;
  double scale(const std::string& module) const;
  // An InputError for a pattern that decides none of `modules`.
  void refuse_idle_patterns(const std::vector<std::string>& modules) const;

 private:
  int64_t targets_in(const std::string& module) const;
  std::optional<size_t> first_match(const std::vector<text::Pattern>& patterns,
                                    const std::string& module) const;

  config::Lora lora_;
  const Architecture& architecture_;
  std::string prefix_;
  std::vector<text::Pattern> ranks_, alphas_;
};

}  // namespace hone::model
