#include "hone/backends/xla/pjrt.h"

#include <dlfcn.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "hone/base/error.h"

namespace hone::backends::xla {
namespace {

// The first with every call, and with the StableHLO and Shardy, that hone is tested on.
constexpr int kOldestMinorVersion = 81;

// Gives the arguments back, with the results among them.
template <class Arguments>
Arguments call(const PJRT_Api& api, PJRT_Error* (*function)(Arguments*),
               std::type_identity_t<Arguments> arguments) {
  arguments.struct_size = sizeof arguments;
  PJRT_Error* error = function(&arguments);
  if (error == nullptr) return arguments;
  PJRT_Error_Message_Args text{.struct_size = sizeof text, .error = error};
  api.PJRT_Error_Message(&text);
  const std::string message(text.message, text.message_size);
  PJRT_Error_Destroy_Args end{.struct_size = sizeof end, .error = error};
  api.PJRT_Error_Destroy(&end);
  throw Error("XLA: {:.600}", message);
}

const PJRT_Api* load_plugin(const std::string& path) {
  setenv("TF_CPP_MIN_LOG_LEVEL", "1", /*replace=*/0);  // Only warnings and errors.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw InputError("{}", dlerror());
  const auto get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  if (get_api == nullptr)
    throw InputError("{} is no PJRT plug-in, since it has no GetPjrtApi", path);
  const PJRT_Api* api = get_api();
  const PJRT_Api_Version& version = api->pjrt_api_version;
  if (version.major_version != PJRT_API_MAJOR || version.minor_version < kOldestMinorVersion) {
    throw InputError("{} has version {}.{} of PJRT, and hone needs {}.{} or later", path,
                     version.major_version, version.minor_version, PJRT_API_MAJOR,
                     kOldestMinorVersion);
  }
  call(*api, api->PJRT_Plugin_Initialize, {});
  return api;
}

PJRT_Buffer_Type buffer_type(at::ScalarType type) {
  switch (type) {
    case at::kFloat:
      return PJRT_Buffer_Type_F32;
    case at::kBFloat16:
      return PJRT_Buffer_Type_BF16;
    case at::kHalf:
      return PJRT_Buffer_Type_F16;
    case at::kLong:
      return PJRT_Buffer_Type_S64;
    case at::kInt:
      return PJRT_Buffer_Type_S32;
    case at::kChar:
      return PJRT_Buffer_Type_S8;
    case at::kByte:
      return PJRT_Buffer_Type_U8;
    case at::kBool:
      return PJRT_Buffer_Type_PRED;
    default:
      throw Error("XLA has no tensors of {}", c10::toString(type));
  }
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number > 127; number >>= 7) bytes += static_cast<char>(number | 128);
  return bytes + static_cast<char>(number);
}

std::string field(uint64_t number, int64_t value) { return varint(number << 3) + varint(value); }

std::string field(uint64_t number, const std::string& message) {
  return varint(number << 3 | 2) + varint(message.size()) + message;
}

// A CompileOptionsProto: one replica, whose partitions are the devices with these ids.
std::string compile_options(std::span<const int> ids) {
  const int64_t count = std::ssize(ids);
  std::string assignment = field(1, 1) + field(2, count);
  for (const int id : ids) assignment += field(3, field(1, id));
  const std::string ordinal_and_counts = field(1, -1) + field(4, 1) + field(5, count);
  const std::string spmd_and_shardy = count > 1 ? field(6, 1) + field(19, 1) : "";
  return field(3, ordinal_and_counts + field(9, assignment) + spmd_and_shardy);
}

}  // namespace

Client::Client(const std::string& plugin, int wanted_devices) : api_(load_plugin(plugin)) {
  const auto create = [&](std::span<const PJRT_NamedValue> options) {
    client_ = call(*api_, api_->PJRT_Client_Create,
                   {.create_options = options.data(), .num_options = options.size()})
                  .client;
  };
  create({});
  // Other plug-ins may refuse an option that they do not know.
  if (platform() == "cpu") {
    call(*api_, api_->PJRT_Client_Destroy, {.client = client_});
    constexpr std::string_view kName = "cpu_device_count";
    const PJRT_NamedValue count{.struct_size = sizeof count,
                                .name = kName.data(),
                                .name_size = kName.size(),
                                .type = PJRT_NamedValue_kInt64,
                                .int64_value = wanted_devices,
                                .value_size = 1};
    create({&count, 1});
  }
  const auto found = call(*api_, api_->PJRT_Client_AddressableDevices, {.client = client_});
  devices_.assign(found.addressable_devices,
                  found.addressable_devices + found.num_addressable_devices);
}

std::string Client::platform() const {
  const auto name = call(*api_, api_->PJRT_Client_PlatformName, {.client = client_});
  return {name.platform_name, name.platform_name_size};
}

std::string Client::version() const {
  const auto text = call(*api_, api_->PJRT_Client_PlatformVersion, {.client = client_});
  return fmt::format("{} {}", api_->pjrt_api_version.minor_version,
                     std::string_view(text.platform_version, text.platform_version_size));
}

std::string Client::device_kind() const {
  const auto device = call(*api_, api_->PJRT_Device_GetDescription, {.device = devices_.at(0)});
  const auto kind = call(*api_, api_->PJRT_DeviceDescription_Kind,
                         {.device_description = device.device_description});
  return {kind.device_kind, kind.device_kind_size};
}

std::optional<int64_t> Client::memory_limit() const {
  try {
    const auto stats = call(*api_, api_->PJRT_Device_MemoryStats, {.device = devices_.at(0)});
    return stats.bytes_limit_is_set ? std::optional(stats.bytes_limit) : std::nullopt;
  } catch (const Error&) {  // A plug-in may leave this call unimplemented.
    return std::nullopt;
  }
}

void Client::await(PJRT_Event* event) const {
  const std::shared_ptr<PJRT_Event> owner(
      event, [this](PJRT_Event* done) { call(*api_, api_->PJRT_Event_Destroy, {.event = done}); });
  call(*api_, api_->PJRT_Event_Await, {.event = event});
}

Buffer Client::own(PJRT_Buffer* buffer) const {
  return {buffer, [api = api_](PJRT_Buffer* old) {
            call(*api, api->PJRT_Buffer_Destroy, {.buffer = old});
          }};
}

Executable Client::own(PJRT_LoadedExecutable* executable) const {
  return {executable, [api = api_](PJRT_LoadedExecutable* old) {
            call(*api, api->PJRT_LoadedExecutable_Destroy, {.executable = old});
          }};
}

Buffer Client::upload(const Tensor& values, int device) const {
  const auto made =
      call(*api_, api_->PJRT_Client_BufferFromHostBuffer,
           {.client = client_,
            .data = values.const_data_ptr(),
            .type = buffer_type(values.scalar_type()),
            .dims = values.sizes().data(),
            .num_dims = values.sizes().size(),
            .host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall,
            .device = devices_[device]});
  Buffer buffer = own(made.buffer);
  await(made.done_with_host_buffer);
  return buffer;
}

void Client::download(const Buffer& buffer, const Tensor& out) const {
  if (out.numel() == 0) return;
  // Without a layout, the device's own would be kept.
  std::vector<int64_t> row_major(out.dim());
  std::iota(row_major.rbegin(), row_major.rend(), 0);
  PJRT_Buffer_MemoryLayout layout{.struct_size = sizeof layout,
                                  .tiled = {.struct_size = sizeof layout.tiled,
                                            .minor_to_major = row_major.data(),
                                            .minor_to_major_size = row_major.size()},
                                  .type = PJRT_Buffer_MemoryLayout_Type_Tiled};
  await(call(*api_, api_->PJRT_Buffer_ToHostBuffer,
             {.src = buffer.get(),
              .host_layout = &layout,
              .dst = out.data_ptr(),
              .dst_size = out.nbytes()})
            .event);
}

Executable Client::compile(std::string text) const {
  std::vector<int> ids;
  for (PJRT_Device* device : devices_) {
    const auto described = call(*api_, api_->PJRT_Device_GetDescription, {.device = device});
    ids.push_back(call(*api_, api_->PJRT_DeviceDescription_Id,
                       {.device_description = described.device_description})
                      .id);
  }
  const std::string options = compile_options(ids);
  const PJRT_Program program{.struct_size = sizeof program,
                             .code = text.data(),
                             .code_size = text.size(),
                             .format = "mlir",
                             .format_size = 4};
  return own(call(*api_, api_->PJRT_Client_Compile,
                  {.client = client_,
                   .program = &program,
                   .compile_options = options.data(),
                   .compile_options_size = options.size()})
                 .executable);
}

std::shared_ptr<PJRT_Executable> Client::unloaded(const Executable& executable) const {
  return {call(*api_, api_->PJRT_LoadedExecutable_GetExecutable,
               {.loaded_executable = executable.get()})
              .executable,
          [this](PJRT_Executable* old) {
            call(*api_, api_->PJRT_Executable_Destroy, {.executable = old});
          }};
}

Client::Memory Client::memory_of(const Executable& executable) const {
  const auto bytes = call(*api_, api_->PJRT_Executable_GetCompiledMemoryStats,
                          {.executable = unloaded(executable).get()});
  return {bytes.temp_size_in_bytes, bytes.output_size_in_bytes - bytes.alias_size_in_bytes};
}

std::string Client::serialize(const Executable& executable) const {
  const auto inner = unloaded(executable);
  const auto made = call(*api_, api_->PJRT_Executable_Serialize, {.executable = inner.get()});
  std::string bytes(made.serialized_bytes, made.serialized_bytes_size);
  made.serialized_executable_deleter(made.serialized_executable);
  return bytes;
}

Executable Client::deserialize(const std::string& bytes) const {
  return own(call(*api_, api_->PJRT_Executable_DeserializeAndLoad,
                  {.client = client_,
                   .serialized_executable = bytes.data(),
                   .serialized_executable_size = bytes.size()})
                 .loaded_executable);
}

std::vector<Buffers> Client::run(const Executable& executable,
                                 std::span<const Buffers* const> arguments, size_t results) {
  for (PJRT_Event* event : std::exchange(running_, {})) await(event);
  const size_t count = devices_.size();
  // Both are [device][place].
  std::vector<PJRT_Buffer*> inputs;
  std::vector<PJRT_Buffer*> outputs(count * results);
  for (size_t device = 0; device < count; ++device) {
    for (const Buffers* argument : arguments) inputs.push_back((*argument)[device].get());
  }
  std::vector<PJRT_Buffer* const*> input_lists;
  std::vector<PJRT_Buffer**> output_lists;
  for (size_t device = 0; device < count; ++device) {
    input_lists.push_back(inputs.data() + device * arguments.size());
    output_lists.push_back(outputs.data() + device * results);
  }
  std::vector<PJRT_Event*> events(count);
  PJRT_ExecuteOptions options{.struct_size = sizeof options};
  call(*api_, api_->PJRT_LoadedExecutable_Execute,
       {.executable = executable.get(),
        .options = &options,
        .argument_lists = input_lists.data(),
        .num_devices = count,
        .num_args = arguments.size(),
        .output_lists = output_lists.data(),
        .device_complete_events = events.data()});
  running_ = std::move(events);
  std::vector<Buffers> all(results);
  for (size_t i = 0; i < outputs.size(); ++i) all[i % results].push_back(own(outputs[i]));
  return all;
}

}  // namespace hone::backends::xla
