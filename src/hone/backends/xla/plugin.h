#pragma once

#include <pjrt_c_api.h>

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace hone::backends::xla {

// A PJRT plug-in, which is never unloaded.
class Plugin {
 public:
  // A file that is no plug-in, or is too old, is an InputError.
  explicit Plugin(const std::string& path);

  int minor_version() const { return api_->pjrt_api_version.minor_version; }

  // Gives the arguments back, with the results among them. A failure is an Error with the plug-in's
  // message.
  template <class Arguments>
  Arguments call(PJRT_Error* (*PJRT_Api::*function)(Arguments*),
                 std::type_identity_t<Arguments> arguments) const {
    arguments.struct_size = sizeof arguments;
    if (PJRT_Error* error = (api_->*function)(&arguments)) fail(error);
    return arguments;
  }

 private:
  [[noreturn]] void fail(PJRT_Error* error) const;

  const PJRT_Api* api_;
};

struct Option {
  std::string name;
  std::variant<int64_t, bool, float, std::string, std::vector<int64_t>> value;
};

// They point into the options.
std::vector<PJRT_NamedValue> named_values(std::span<const Option> options);

}  // namespace hone::backends::xla
