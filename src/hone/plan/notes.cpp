#include "hone/plan/notes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "hone/backends/runtime.h"
#include "hone/base/strings.h"
#include "hone/model/families/own_family.h"
#include "hone/plan/forecast.h"

namespace hone::plan {

std::vector<std::string> notes_on(const model::Model& model, const Resources& resources) {
  std::vector<std::string> notes;
  if (const auto& unread = model.decoder.architecture().unread_keys; !unread.empty()) {
    notes.push_back(fmt::format("config.json has keys that a {} model does not read: {}",
                                model.decoder.architecture().model_type, fmt::join(unread, ", ")));
  }
  if (model.decoder.architecture().model_type == model::kOwnFamily) {
    notes.emplace_back(
        "the model's blocks are not those of transformers, so only hone can load what it saves; "
        "`hone export` converts it where a family has the same mathematics");
  }
  const bool is_native =
      !resources.gpu.empty() || resources.is_compiled ||
      resources.precision == config::Precision::kFp32 ||
      (resources.precision == config::Precision::kBf16 && backends::cpu_has_bf16());
  if (resources.precision == config::Precision::kInt8) {
    if (int8_speedup(model.decoder) < 1)
      notes.emplace_back("train.precision: on this CPU, `auto` is faster than int8 for this run");
  } else if (!is_native) {
    notes.push_back(fmt::format("train.precision: {} is emulated on this CPU, so fp32 is faster",
                                config::name_of(resources.precision)));
  }
  if (resources.memory.total() > resources.memory_limit) {
    const char* smaller =
        !model.decoder.quantization.is_none() ? "a smaller model" : "model.quantize=nf4";
    notes.push_back(
        fmt::format("the run may need {} of memory and has {}; use {} or a lower data.max_length",
                    format_bytes(resources.memory.total()), format_bytes(resources.memory_limit),
                    model.lora ? smaller : "model.lora"));
  }
  return notes;
}

std::optional<std::string> offer_of_int8(const config::Config& config, const Json& plan) {
  constexpr double kWorthOtherNumbers = 1.15;
  const Json& speedup = plan["int8_speedup"];
  if (config.train.precision != config::Precision::kAuto || speedup.is_null() ||
      speedup < kWorthOtherNumbers)
    return std::nullopt;
  return fmt::format(
      "train.precision=int8 would be about {:.1f} times as fast here, with slightly other numbers",
      speedup.get<double>());
}

}  // namespace hone::plan
