#include "hone/backends/xla/key_values.h"

#include <thread>

#include "hone/base/stopwatch.h"

namespace hone::backends::xla {
namespace {

template <class Arguments>
PJRT_Error* failure(const Arguments& arguments, PJRT_Error_Code code, std::string_view message) {
  return (*arguments.callback_error)(code, message.data(), message.size());
}

// No exception may reach the plug-in.
template <class Arguments, class Work>
PJRT_Error* with_store(Arguments& arguments, const Work& work) {
  try {
    return work(*static_cast<const Hosts*>(arguments.user_arg),
                "pjrt/" + std::string(arguments.key, arguments.key_size));
  } catch (const std::exception& error) {
    return failure(arguments, PJRT_Error_Code_UNAVAILABLE, error.what());
  }
}

template <class Arguments>
PJRT_Error* answer(Arguments& arguments, const std::string& value) {
  arguments.value = new char[value.size()];
  arguments.value_size = value.copy(arguments.value, value.size());
  // NOLINTNEXTLINE(readability-non-const-parameter): PJRT fixes the type.
  arguments.value_deleter_callback = [](char* bytes) { delete[] bytes; };
  return nullptr;
}

// It polls, since a call that waited in the store would hold up other threads' puts.
PJRT_Error* get(PJRT_KeyValueGetCallback_Args* arguments) {
  return with_store(*arguments, [&](const Hosts& hosts, const std::string& key) {
    for (const Stopwatch watch;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
      if (const auto value = hosts.find(key)) return answer(*arguments, *value);
      if (arguments->timeout_in_ms >= 0 && 1000 * watch.seconds() > arguments->timeout_in_ms)
        return failure(*arguments, PJRT_Error_Code_DEADLINE_EXCEEDED, "no host has set " + key);
    }
  });
}

PJRT_Error* try_get(PJRT_KeyValueTryGetCallback_Args* arguments) {
  return with_store(*arguments, [&](const Hosts& hosts, const std::string& key) {
    const auto value = hosts.find(key);
    return value ? answer(*arguments, *value) : failure(*arguments, PJRT_Error_Code_NOT_FOUND, key);
  });
}

PJRT_Error* put(PJRT_KeyValuePutCallback_Args* arguments) {
  return with_store(*arguments, [&](const Hosts& hosts, const std::string& key) -> PJRT_Error* {
    hosts.put(key, {arguments->value, arguments->value_size});
    return nullptr;
  });
}

}  // namespace

void offer_store(Hosts& hosts, PJRT_Client_Create_Args& arguments) {
  arguments.kv_get_callback = get;
  arguments.kv_try_get_callback = try_get;
  arguments.kv_put_callback = put;
  arguments.kv_get_user_arg = arguments.kv_try_get_user_arg = arguments.kv_put_user_arg = &hosts;
}

}  // namespace hone::backends::xla
