// A stand-in for libtpu, on XLA's plug-in for CPUs. Its devices have coordinates and a limit to
// their memory, and lie on several hosts, each of which can reach only its own.
//
// Every host computes for all devices. The others' arguments come through the key-value callbacks.
#include <dlfcn.h>
#include <pjrt_c_api.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int64_t number(const char* name, int64_t usual) {
  return variable(name).empty() ? usual : std::stoll(variable(name));
}

struct Failure {
  PJRT_Error_Code code;
  std::string message;
};

struct State {
  const PJRT_Api* cpu = nullptr;
  PJRT_Client* client = nullptr;
  PJRT_Client_Create_Args store{};
  int64_t chips = number("STAND_IN_CHIPS", 2);  // Of each host.
  int64_t hosts = number("STAND_IN_HOSTS", 1);
  int64_t host = number("STAND_IN_HOST", 0);
  int64_t slices = number("STAND_IN_SLICES", 1);
  int64_t launches = 0;
  std::vector<PJRT_DeviceDescription*> descriptions;
  std::map<const PJRT_Error*, Failure> failures;
};

State& state() {
  static auto* only = new State;
  return *only;
}

PJRT_Error* fail(PJRT_Error_Code code, const char* message, size_t size) {
  auto* error = reinterpret_cast<PJRT_Error*>(new char);
  state().failures[error] = {code, {message, size}};
  return error;
}

PJRT_Error* fail(PJRT_Error_Code code, const std::string& message) {
  return fail(code, message.data(), message.size());
}

template <class Arguments>
Arguments cpu(PJRT_Error* (*PJRT_Api::*function)(Arguments*),
              std::type_identity_t<Arguments> with) {
  with.struct_size = sizeof with;
  if ((state().cpu->*function)(&with) != nullptr) std::abort();
  return with;
}

void await(PJRT_Event* event) {
  cpu(&PJRT_Api::PJRT_Event_Await, {.event = event});
  cpu(&PJRT_Api::PJRT_Event_Destroy, {.event = event});
}

PJRT_DeviceDescription* description_of(PJRT_Device* device) {
  return cpu(&PJRT_Api::PJRT_Device_GetDescription, {.device = device}).device_description;
}

int id_of(PJRT_DeviceDescription* description) {
  return cpu(&PJRT_Api::PJRT_DeviceDescription_Id, {.device_description = description}).id;
}

// As on a real slice, the devices do not count in the hosts' order.
bool is_own(PJRT_Device* device) {
  return id_of(description_of(device)) / state().chips == state().hosts - 1 - state().host;
}

void make_devices(int64_t count) {
  const std::string name = "cpu_device_count";
  const PJRT_NamedValue option{.struct_size = sizeof option,
                               .name = name.data(),
                               .name_size = name.size(),
                               .type = PJRT_NamedValue_kInt64,
                               .int64_value = count,
                               .value_size = 1};
  state().client =
      cpu(&PJRT_Api::PJRT_Client_Create, {.create_options = &option, .num_options = 1}).client;
  const auto all = cpu(&PJRT_Api::PJRT_Client_Devices, {.client = state().client});
  for (PJRT_Device* device : std::span(all.devices, all.num_devices))
    state().descriptions.push_back(description_of(device));
}

template <class Arguments>
Arguments about(const std::string& key, void* store) {
  static PJRT_CallbackError make_error = fail;
  return {.struct_size = sizeof(Arguments),
          .key = key.data(),
          .key_size = key.size(),
          .callback_error = &make_error,
          .user_arg = store};
}

void put(const std::string& key, const std::string& value) {
  auto arguments = about<PJRT_KeyValuePutCallback_Args>(key, state().store.kv_put_user_arg);
  arguments.value = value.data();
  arguments.value_size = value.size();
  if (state().store.kv_put_callback(&arguments) != nullptr) std::abort();
}

std::string get(const std::string& key) {
  auto arguments = about<PJRT_KeyValueGetCallback_Args>(key, state().store.kv_get_user_arg);
  arguments.timeout_in_ms = 120'000;
  if (state().store.kv_get_callback(&arguments) != nullptr) std::abort();
  std::string value(arguments.value, arguments.value_size);
  arguments.value_deleter_callback(arguments.value);
  return value;
}

PJRT_Error* create_client(PJRT_Client_Create_Args* arguments) {
  if (arguments->num_options > 0) return fail(PJRT_Error_Code_INVALID_ARGUMENT, "unknown option");
  state().store = *arguments;
  if (state().hosts > 1 && arguments->kv_try_get_callback != nullptr) {
    const std::string key = "never set";
    auto probe = about<PJRT_KeyValueTryGetCallback_Args>(key, arguments->kv_try_get_user_arg);
    if (state().failures.at(arguments->kv_try_get_callback(&probe)).code !=
        PJRT_Error_Code_NOT_FOUND)
      std::abort();
  }
  make_devices(state().chips * state().hosts);
  arguments->client = state().client;
  return nullptr;
}

// The slices count down, and so does x.
PJRT_Error* attributes(PJRT_DeviceDescription_Attributes_Args* arguments) {
  static std::array<int64_t, 3> coordinates;
  static std::array<PJRT_NamedValue, 2> values;
  const int64_t each = std::ssize(state().descriptions) / state().slices;
  const int64_t id = id_of(arguments->device_description);
  coordinates = {1 - id % 2, id % each / 2, 0};
  values = {{{.name = "coords",
              .name_size = 6,
              .type = PJRT_NamedValue_kInt64List,
              .int64_array_value = coordinates.data(),
              .value_size = 3},
             {.name = "slice_index",
              .name_size = 11,
              .type = PJRT_NamedValue_kInt64,
              .int64_value = state().slices - 1 - id / each,
              .value_size = 1}}};
  arguments->attributes = values.data();
  arguments->num_attributes = values.size();
  return nullptr;
}

std::string bytes_of(PJRT_Buffer* buffer) {
  std::string bytes(cpu(&PJRT_Api::PJRT_Buffer_ToHostBuffer, {.src = buffer}).dst_size, '\0');
  await(cpu(&PJRT_Api::PJRT_Buffer_ToHostBuffer,
            {.src = buffer, .dst = bytes.data(), .dst_size = bytes.size()})
            .event);
  return bytes;
}

// Takes its values from the front of `bytes`.
PJRT_Buffer* buffer_like(PJRT_Buffer* own, std::string_view& bytes, PJRT_Device* device) {
  const auto shape = cpu(&PJRT_Api::PJRT_Buffer_Dimensions, {.buffer = own});
  const auto made = cpu(&PJRT_Api::PJRT_Client_BufferFromHostBuffer,
                        {.client = state().client,
                         .data = bytes.data(),
                         .type = cpu(&PJRT_Api::PJRT_Buffer_ElementType, {.buffer = own}).type,
                         .dims = shape.dims,
                         .num_dims = shape.num_dims,
                         .device = device});
  await(made.done_with_host_buffer);
  bytes.remove_prefix(cpu(&PJRT_Api::PJRT_Buffer_ToHostBuffer, {.src = own}).dst_size);
  return made.buffer;
}

PJRT_Error* execute_on_hosts(PJRT_LoadedExecutable_Execute_Args* given) {
  const auto found =
      cpu(&PJRT_Api::PJRT_LoadedExecutable_AddressableDevices, {.executable = given->executable});
  const std::span devices(found.addressable_devices, found.num_addressable_devices);
  PJRT_Executable* program =
      cpu(&PJRT_Api::PJRT_LoadedExecutable_GetExecutable, {.loaded_executable = given->executable})
          .executable;
  const size_t results =
      cpu(&PJRT_Api::PJRT_Executable_NumOutputs, {.executable = program}).num_outputs;
  cpu(&PJRT_Api::PJRT_Executable_Destroy, {.executable = program});
  const std::string launch = std::to_string(++state().launches) + "/";
  const std::string id = std::to_string(given->options->launch_id) + ";";

  std::vector<PJRT_Buffer* const*> inputs(devices.size());
  std::vector<PJRT_Buffer**> outputs(devices.size());
  for (size_t place = 0, own = 0; place < devices.size(); ++place) {
    if (!is_own(devices[place])) continue;
    inputs[place] = given->argument_lists[own];
    outputs[place] = given->output_lists[own++];
    std::string bytes = id;
    for (PJRT_Buffer* input : std::span(inputs[place], given->num_args)) bytes += bytes_of(input);
    put(launch + std::to_string(place), bytes);
  }
  std::map<size_t, std::vector<PJRT_Buffer*>> others;  // The arguments, and then the results.
  for (size_t place = 0; place < devices.size(); ++place) {
    if (is_own(devices[place])) continue;
    const std::string sent = get(launch + std::to_string(place));
    if (!sent.starts_with(id) || given->options->launch_id == 0)
      return fail(PJRT_Error_Code_FAILED_PRECONDITION, "the hosts run different programs");
    std::string_view bytes = std::string_view(sent).substr(id.size());
    std::vector<PJRT_Buffer*>& buffers = others[place];
    for (PJRT_Buffer* like : std::span(given->argument_lists[0], given->num_args))
      buffers.push_back(buffer_like(like, bytes, devices[place]));
    buffers.resize(given->num_args + results);
    inputs[place] = buffers.data();
    outputs[place] = buffers.data() + given->num_args;
  }

  std::vector<PJRT_Event*> events(devices.size());
  cpu(&PJRT_Api::PJRT_LoadedExecutable_Execute, {.executable = given->executable,
                                                 .options = given->options,
                                                 .argument_lists = inputs.data(),
                                                 .num_devices = devices.size(),
                                                 .num_args = given->num_args,
                                                 .output_lists = outputs.data(),
                                                 .device_complete_events = events.data()});
  for (size_t place = 0, own = 0; place < devices.size(); ++place) {
    if (is_own(devices[place])) {
      given->device_complete_events[own++] = events[place];
      continue;
    }
    await(events[place]);
    for (PJRT_Buffer* buffer : others[place])
      cpu(&PJRT_Api::PJRT_Buffer_Destroy, {.buffer = buffer});
  }
  return nullptr;
}

// It prints what it is asked for.
PJRT_Error* create_topology(PJRT_TopologyDescription_Create_Args* arguments) {
  const std::string name(arguments->topology_name, arguments->topology_name_size);
  std::cerr << "topology " << name << " metadata=" << variable("TPU_SKIP_MDS_QUERY").empty();
  for (const PJRT_NamedValue& option :
       std::span(arguments->create_options, arguments->num_options)) {
    std::cerr << ' ' << std::string_view(option.name, option.name_size) << '=';
    if (option.type == PJRT_NamedValue_kString) {
      std::cerr << std::string_view(option.string_value, option.value_size);
    } else if (option.type == PJRT_NamedValue_kInt64) {
      std::cerr << (state().slices = option.int64_value);
    } else {
      for (const int64_t value : std::span(option.int64_array_value, option.value_size))
        std::cerr << value;
    }
  }
  std::cerr << '\n';
  int64_t count = state().slices * (name.starts_with("tpu7x") ? 2 : 1);
  for (size_t at = name.find(':'); at != std::string::npos; at = name.find('x', at + 1))
    count *= std::stoll(name.substr(at + 1));
  make_devices(count);
  arguments->topology = reinterpret_cast<PJRT_TopologyDescription*>(&state());
  return nullptr;
}

PJRT_Error* compile_ahead(PJRT_Compile_Args* arguments) {
  PJRT_LoadedExecutable* loaded =
      cpu(&PJRT_Api::PJRT_Client_Compile, {.client = state().client,
                                           .program = arguments->program,
                                           .compile_options = arguments->compile_options,
                                           .compile_options_size = arguments->compile_options_size})
          .executable;
  arguments->executable =
      cpu(&PJRT_Api::PJRT_LoadedExecutable_GetExecutable, {.loaded_executable = loaded}).executable;
  return nullptr;
}

void take_over_errors(PJRT_Api& api) {
  api.PJRT_Error_Message = [](PJRT_Error_Message_Args* arguments) {
    const auto own = state().failures.find(arguments->error);
    if (own == state().failures.end()) {
      state().cpu->PJRT_Error_Message(arguments);
      return;
    }
    arguments->message = own->second.message.data();
    arguments->message_size = own->second.message.size();
  };
  api.PJRT_Error_GetCode = [](PJRT_Error_GetCode_Args* arguments) -> PJRT_Error* {
    const auto own = state().failures.find(arguments->error);
    if (own == state().failures.end()) return state().cpu->PJRT_Error_GetCode(arguments);
    arguments->code = own->second.code;
    return nullptr;
  };
  api.PJRT_Error_Destroy = [](PJRT_Error_Destroy_Args* arguments) {
    if (!state().failures.contains(arguments->error)) state().cpu->PJRT_Error_Destroy(arguments);
  };
}

void take_over_devices(PJRT_Api& api) {
  api.PJRT_Client_Create = create_client;
  api.PJRT_DeviceDescription_Attributes = attributes;
  api.PJRT_Client_PlatformName = [](PJRT_Client_PlatformName_Args* arguments) -> PJRT_Error* {
    arguments->platform_name = "tpu";
    arguments->platform_name_size = 3;
    return nullptr;
  };
  api.PJRT_Device_IsAddressable = [](PJRT_Device_IsAddressable_Args* arguments) -> PJRT_Error* {
    arguments->is_addressable = is_own(arguments->device);
    return nullptr;
  };
  api.PJRT_Device_MemoryStats = [](PJRT_Device_MemoryStats_Args* arguments) -> PJRT_Error* {
    arguments->bytes_limit = number("STAND_IN_BYTES", int64_t{16} << 30);
    arguments->bytes_limit_is_set = true;
    return nullptr;
  };
  if (state().hosts > 1) api.PJRT_LoadedExecutable_Execute = execute_on_hosts;
}

void take_over_compiling(PJRT_Api& api) {
  api.PJRT_TopologyDescription_Create = create_topology;
  api.PJRT_TopologyDescription_GetDeviceDescriptions =
      [](PJRT_TopologyDescription_GetDeviceDescriptions_Args* arguments) -> PJRT_Error* {
    arguments->descriptions = state().descriptions.data();
    arguments->num_descriptions = state().descriptions.size();
    return nullptr;
  };
  api.PJRT_Compile = compile_ahead;
  if (variable("STAND_IN_EXHAUSTED").empty()) return;
  api.PJRT_Client_Compile = [](PJRT_Client_Compile_Args* /*arguments*/) {
    return fail(PJRT_Error_Code_RESOURCE_EXHAUSTED, "Ran out of memory in hbm.\nLargest buffers:");
  };
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): PJRT fixes the name.
extern "C" [[gnu::visibility("default")]] const PJRT_Api* GetPjrtApi() {
  void* real = dlopen(variable("STAND_IN_PLUGIN").c_str(), RTLD_NOW | RTLD_LOCAL);
  state().cpu = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(real, "GetPjrtApi"))();
  static PJRT_Api api = *state().cpu;
  int& version = api.pjrt_api_version.minor_version;
  version = static_cast<int>(number("STAND_IN_VERSION", version));
  take_over_errors(api);
  take_over_devices(api);
  take_over_compiling(api);
  return &api;
}
