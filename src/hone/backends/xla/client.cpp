#include "hone/backends/xla/client.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "hone/backends/xla/key_values.h"

namespace hone::backends::xla {
namespace {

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

PJRT_Program program_of(std::string& text) {
  return {.struct_size = sizeof(PJRT_Program),
          .code = text.data(),
          .code_size = text.size(),
          .format = "mlir",
          .format_size = 4};
}

}  // namespace

Client::Client(const Plugin& plugin, const Request& request,
               const std::function<int()>& cpu_devices)
    : plugin_(plugin), hosts_(std::make_shared<Hosts>(request.hosts)) {
  // As in JAX. libtpu numbers the hosts by itself.
  std::vector<Option> options;
  if (has_other_hosts() && !request.is_libtpu)
    options = {{"node_id", hosts_->index}, {"num_nodes", hosts_->count}};
  create(options);
  // Other plug-ins may refuse an option that they do not know.
  if (platform_ == "cpu") {
    plugin_.call(&PJRT_Api::PJRT_Client_Destroy, {.client = client_});
    options = {{"cpu_device_count", cpu_devices()}};
    create(options);
  } else if (platform_ == "cuda" && !has_other_hosts()) {
    // By itself it takes three quarters of the memory at once, and never more. Several hosts keep
    // that, since they can exchange their devices only once.
    plugin_.call(&PJRT_Api::PJRT_Client_Destroy, {.client = client_});
    options = {{"preallocate", false}, {"memory_fraction", 0.95F}};
    create(options);
  }
  find_devices();
  if (has_other_hosts() != (devices_.size() < topology_.ids.size())) {
    throw InputError(
        "device: hone was started on {} host{}, but XLA has {} devices, of which {} are here; "
        "start "
        "it once on each host that has some of them",
        hosts_->count, has_other_hosts() ? "s" : "", topology_.ids.size(), devices_.size());
  }
}

Client::Client(const Plugin& plugin, const config::Accelerators& absent) : plugin_(plugin) {
  const std::vector<Option> options = topology_options(absent);
  const std::vector<PJRT_NamedValue> values = named_values(options);
  absent_ = plugin_
                .call(&PJRT_Api::PJRT_TopologyDescription_Create,
                      {.topology_name = absent.topology.data(),
                       .topology_name_size = absent.topology.size(),
                       .create_options = values.data(),
                       .num_options = values.size()})
                .topology;
  const auto all = plugin_.call(&PJRT_Api::PJRT_TopologyDescription_GetDeviceDescriptions,
                                {.topology = absent_});
  topology_ = {plugin_, {all.descriptions, all.num_descriptions}};
}

void Client::create(std::span<const Option> options) {
  const std::vector<PJRT_NamedValue> values = named_values(options);
  PJRT_Client_Create_Args arguments{.create_options = values.data(), .num_options = values.size()};
  if (has_other_hosts()) offer_store(*hosts_, arguments);
  hosts_->wait([&] { client_ = plugin_.call(&PJRT_Api::PJRT_Client_Create, arguments).client; });
  const auto name = plugin_.call(&PJRT_Api::PJRT_Client_PlatformName, {.client = client_});
  platform_.assign(name.platform_name, name.platform_name_size);
}

void Client::find_devices() {
  const auto all = plugin_.call(&PJRT_Api::PJRT_Client_Devices, {.client = client_});
  std::vector<PJRT_DeviceDescription*> descriptions;
  std::map<int, PJRT_Device*> own;
  for (PJRT_Device* device : std::span(all.devices, all.num_devices)) {
    PJRT_DeviceDescription* description =
        plugin_.call(&PJRT_Api::PJRT_Device_GetDescription, {.device = device}).device_description;
    descriptions.push_back(description);
    if (plugin_.call(&PJRT_Api::PJRT_Device_IsAddressable, {.device = device}).is_addressable)
      own[plugin_.call(&PJRT_Api::PJRT_DeviceDescription_Id, {.device_description = description})
              .id] = device;
  }
  if (own.empty()) throw Error("XLA has found no device");
  topology_ = {plugin_, descriptions};
  // An executable takes its arguments in this order.
  for (int place = 0; place < std::ssize(topology_.ids); ++place) {
    if (!own.contains(topology_.ids[place])) continue;
    devices_.push_back(own[topology_.ids[place]]);
    own_places_.push_back(place);
  }
}

std::string Client::identity() const {
  if (client_ == nullptr) return {};
  const auto text = plugin_.call(&PJRT_Api::PJRT_Client_PlatformVersion, {.client = client_});
  return fmt::format("{} {} {} {} {}", platform_, plugin_.minor_version(),
                     std::string_view(text.platform_version, text.platform_version_size),
                     topology_.kind, topology_.compile_options());
}

std::optional<int64_t> Client::memory_limit() const {
  if (devices_.empty()) return std::nullopt;
  try {
    const auto stats = plugin_.call(&PJRT_Api::PJRT_Device_MemoryStats, {.device = devices_.at(0)});
    return stats.bytes_limit_is_set ? std::optional(stats.bytes_limit) : std::nullopt;
  } catch (const Error&) {  // A plug-in may leave this call unimplemented.
    return std::nullopt;
  }
}

void Client::await(PJRT_Event* event) const {
  const std::shared_ptr<PJRT_Event> owner(event, [this](PJRT_Event* done) {
    plugin_.call(&PJRT_Api::PJRT_Event_Destroy, {.event = done});
  });
  hosts_->wait([&] { plugin_.call(&PJRT_Api::PJRT_Event_Await, {.event = event}); });
}

Buffer Client::own(PJRT_Buffer* buffer) const {
  return {buffer, [plugin = plugin_](PJRT_Buffer* old) {
            plugin.call(&PJRT_Api::PJRT_Buffer_Destroy, {.buffer = old});
          }};
}

Executable Client::own(PJRT_LoadedExecutable* executable) const {
  return {executable, [plugin = plugin_](PJRT_LoadedExecutable* old) {
            plugin.call(&PJRT_Api::PJRT_LoadedExecutable_Destroy, {.executable = old});
          }};
}

std::shared_ptr<PJRT_Executable> Client::own(PJRT_Executable* executable) const {
  return {executable, [plugin = plugin_](PJRT_Executable* old) {
            plugin.call(&PJRT_Api::PJRT_Executable_Destroy, {.executable = old});
          }};
}

Buffer Client::upload(const Tensor& values, size_t device) const {
  const auto made =
      plugin_.call(&PJRT_Api::PJRT_Client_BufferFromHostBuffer,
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
  await(plugin_
            .call(&PJRT_Api::PJRT_Buffer_ToHostBuffer, {.src = buffer.get(),
                                                        .host_layout = &layout,
                                                        .dst = out.data_ptr(),
                                                        .dst_size = out.nbytes()})
            .event);
}

Executable Client::compile(std::string text) const {
  const std::string options = topology_.compile_options();
  const PJRT_Program program = program_of(text);
  return own(plugin_
                 .call(&PJRT_Api::PJRT_Client_Compile, {.client = client_,
                                                        .program = &program,
                                                        .compile_options = options.data(),
                                                        .compile_options_size = options.size()})
                 .executable);
}

std::shared_ptr<PJRT_Executable> Client::unloaded(const Executable& executable) const {
  return own(plugin_
                 .call(&PJRT_Api::PJRT_LoadedExecutable_GetExecutable,
                       {.loaded_executable = executable.get()})
                 .executable);
}

Client::Memory Client::memory_needed_by(std::string text) const {
  Executable loaded;  // The other may only point into it.
  std::shared_ptr<PJRT_Executable> executable;
  if (absent_ == nullptr) {
    loaded = compile(std::move(text));
    executable = unloaded(loaded);
  } else {
    const std::string options = topology_.compile_options();
    const PJRT_Program program = program_of(text);
    executable = own(plugin_
                         .call(&PJRT_Api::PJRT_Compile, {.topology = absent_,
                                                         .program = &program,
                                                         .compile_options = options.data(),
                                                         .compile_options_size = options.size()})
                         .executable);
  }
  const auto bytes = plugin_.call(&PJRT_Api::PJRT_Executable_GetCompiledMemoryStats,
                                  {.executable = executable.get()});
  return {bytes.temp_size_in_bytes, bytes.temp_size_in_bytes + bytes.generated_code_size_in_bytes +
                                        bytes.argument_size_in_bytes + bytes.output_size_in_bytes -
                                        bytes.alias_size_in_bytes};
}

std::string Client::serialize(const Executable& executable) const {
  const auto inner = unloaded(executable);
  const auto made = plugin_.call(&PJRT_Api::PJRT_Executable_Serialize, {.executable = inner.get()});
  std::string bytes(made.serialized_bytes, made.serialized_bytes_size);
  made.serialized_executable_deleter(made.serialized_executable);
  return bytes;
}

Executable Client::deserialize(const std::string& bytes) const {
  return own(plugin_
                 .call(&PJRT_Api::PJRT_Executable_DeserializeAndLoad,
                       {.client = client_,
                        .serialized_executable = bytes.data(),
                        .serialized_executable_size = bytes.size()})
                 .loaded_executable);
}

std::vector<Buffers> Client::run(const Executable& executable,
                                 std::span<const Buffers* const> arguments, size_t results,
                                 int launch_id) {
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
  PJRT_ExecuteOptions options{.struct_size = sizeof options, .launch_id = launch_id};
  plugin_.call(&PJRT_Api::PJRT_LoadedExecutable_Execute, {.executable = executable.get(),
                                                          .options = &options,
                                                          .argument_lists = input_lists.data(),
                                                          .num_devices = count,
                                                          .num_args = arguments.size(),
                                                          .output_lists = output_lists.data(),
                                                          .device_complete_events = events.data()});
  std::vector<Buffers> all(results);
  for (size_t i = 0; i < outputs.size(); ++i) all[i % results].push_back(own(outputs[i]));
  for (PJRT_Event* event : std::exchange(running_, std::move(events))) await(event);
  return all;
}

void Client::wait_for_programs() {
  for (PJRT_Event* event : std::exchange(running_, {})) await(event);
}

}  // namespace hone::backends::xla
