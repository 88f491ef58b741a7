#include "hone/backends/xla/plugin.h"

#include <dlfcn.h>

#include "hone/backends/xla/module.h"

namespace hone::backends::xla {
namespace {

// The first with every call, and with the StableHLO and Shardy, that hone is tested on.
constexpr int kOldestMinorVersion = 81;

const PJRT_Api* load(const std::string& path) {
  const auto refusal = [](const std::string& cause) {
    return InputError("device: {}; name the .so file of a PJRT plug-in that runs on this machine",
                      cause);
  };
  setenv("TF_CPP_MIN_LOG_LEVEL", "1", /*replace=*/0);  // Only warnings and errors.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw refusal(dlerror());
  const auto get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  if (get_api == nullptr) throw refusal(path + " is no PJRT plug-in, since it has no GetPjrtApi");
  return get_api();
}

}  // namespace

Plugin::Plugin(const std::string& path) : api_(load(path)) {
  const PJRT_Api_Version& version = api_->pjrt_api_version;
  if (version.major_version != PJRT_API_MAJOR || version.minor_version < kOldestMinorVersion) {
    throw InputError(
        "device: {} has version {}.{} of PJRT, and hone needs {}.{} or later; upgrade it", path,
        version.major_version, version.minor_version, PJRT_API_MAJOR, kOldestMinorVersion);
  }
  call(&PJRT_Api::PJRT_Plugin_Initialize, {});
}

void Plugin::fail(PJRT_Error* error) const {
  PJRT_Error_Message_Args text{.struct_size = sizeof text, .error = error};
  api_->PJRT_Error_Message(&text);
  const std::string message(text.message, text.message_size);
  PJRT_Error_GetCode_Args kind{.struct_size = sizeof kind, .error = error};
  api_->PJRT_Error_GetCode(&kind);
  PJRT_Error_Destroy_Args end{.struct_size = sizeof end, .error = error};
  api_->PJRT_Error_Destroy(&end);
  if (kind.code != PJRT_Error_Code_RESOURCE_EXHAUSTED) throw Error("XLA: {:.600}", message);
  throw OutOfMemory(
      "XLA: {:.300}; lower train.micro_batch_tokens or data.max_length, or raise mesh.fsdp",
      message.substr(0, message.find('\n')));
}

std::vector<PJRT_NamedValue> named_values(std::span<const Option> options) {
  std::vector<PJRT_NamedValue> all;
  for (const auto& [name, value] : options) {
    PJRT_NamedValue& named = all.emplace_back(PJRT_NamedValue{.struct_size = sizeof named,
                                                              .name = name.data(),
                                                              .name_size = name.size(),
                                                              .value_size = 1});
    if (const auto* text = std::get_if<std::string>(&value)) {
      named.type = PJRT_NamedValue_kString;
      named.string_value = text->data();
      named.value_size = text->size();
    } else if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) {
      named.type = PJRT_NamedValue_kInt64List;
      named.int64_array_value = list->data();
      named.value_size = list->size();
    } else if (const auto* flag = std::get_if<bool>(&value)) {
      named.type = PJRT_NamedValue_kBool;
      named.bool_value = *flag;
    } else if (const auto* number = std::get_if<float>(&value)) {
      named.type = PJRT_NamedValue_kFloat;
      named.float_value = *number;
    } else {
      named.type = PJRT_NamedValue_kInt64;
      named.int64_value = std::get<int64_t>(value);
    }
  }
  return all;
}

}  // namespace hone::backends::xla
