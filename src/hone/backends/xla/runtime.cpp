#include "hone/backends/xla/runtime.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/accumulate.h>

#include <set>

#include "hone/backends/xla/hlo.h"
#include "hone/backends/xla/program.h"
#include "hone/base/error.h"
#include "hone/base/hash.h"
#include "hone/base/log.h"
#include "hone/base/os/calls.h"
#include "hone/base/os/machine.h"
#include "hone/base/profile.h"
#include "hone/base/stopwatch.h"
#include "hone/base/strings.h"
#include "hone/ops/host_tensors.h"

namespace hone::backends::xla {
namespace {

Runtime* the_runtime = nullptr;  // Never destroyed: the plug-in's threads outlive main().

std::string hash_of(std::string_view text) {
  Hasher hasher;
  hasher.add(text);
  return hasher.hex();
}

}  // namespace

Runtime& Runtime::start(Client client, DeviceMesh mesh) {
  the_runtime = new Runtime(std::move(client), mesh);
  // A result is read from one device while others may still run, and the plug-in's code is unmapped
  // at the exit. Another host may be gone by then, and is not waited for.
  std::atexit([] {
    try {
      if (!the_runtime->client_.has_other_hosts()) the_runtime->client_.wait_for_programs();
    } catch (const Error& error) {
      log::warn("{}", error.what());
    }
  });
  return *the_runtime;
}

Runtime* Runtime::find() { return the_runtime; }

Runtime::Runtime(Client client, DeviceMesh mesh) : client_(std::move(client)), mesh_(mesh) {
  // A CPU's programs use its own instructions, and flags change any compiler's output.
  const std::string compiler = fmt::format("{}\n{}\n{}\n{}", client_.identity(), os::cpu_name(),
                                           environment("XLA_FLAGS").value_or(""),
                                           environment("LIBTPU_INIT_ARGS").value_or(""));
  if (const auto folder = cache_folder()) cache_ = *folder / "xla" / hash_of(compiler);
}

Value Runtime::upload(const Tensor& values, const Layout& layout) {
  const Tensor stored = values.detach().to(stored_type(values.scalar_type())).contiguous();
  const Type type{stored.scalar_type(), stored.sizes().vec()};
  const auto make = [&] {
    if (is_dry_) return array_value(type, {nullptr}, layout);
    Buffers buffers;
    for (const int place : client_.own_places())
      buffers.push_back(
          client_.upload(mesh_.shard_of(stored, layout, place).contiguous(), buffers.size()));
    return array_value(type, std::move(buffers), layout);
  };
  if (Scope::current() == 0 || stored.is_meta()) return make();
  Value& shared = shared_uploads_[type.text().append(
      static_cast<const char*>(stored.const_data_ptr()), stored.nbytes())];
  if (!shared.node) shared = make();
  return shared;
}

Tensor Runtime::replicated(const Tensor& tensor) {
  if (!tensor.is_xla()) return tensor;
  return computed(tensor, {});
}

// A tensor of its own, since a flush leaves out some views and the elements of stacks.
Tensor Runtime::computed(const Tensor& tensor, const Layout& layout) {
  Value value = value_of(tensor);
  if (value.node->is_array() && value.node->layout == layout) return tensor;
  if (value.node->is_array()) value = hlo::op("stablehlo.convert", {value}, value.type());
  Tensor copy = tensor_of(value, tensor.scalar_type(), layout);
  flush();
  return copy;
}

Tensor Runtime::download(const Tensor& tensor) {
  const Node& node = *value_of(tensor).node;
  const Layout stored = node.is_array() ? node.layout : cell_of(tensor).layout;
  const Tensor source = computed(tensor, client_.has_other_hosts() ? Layout() : stored);
  const Node& array = *value_of(source).node;
  const Tensor whole = at::empty(tensor.sizes(), array.types[0].element);
  std::set<const void*> filled;
  for (size_t device = 0; device < array.buffers.size(); ++device) {
    const Tensor place = mesh_.shard_of(whole, array.layout, client_.own_places()[device]);
    if (!filled.insert(place.const_data_ptr()).second) continue;
    const Tensor shard = place.contiguous();
    client_.download(array.buffers[device], shard);
    if (!shard.is_same(place)) place.copy_(shard);
  }
  return whole.to(tensor.scalar_type());
}

Value Runtime::constrain(const Value& x, const Layout& layout) const {
  if (mesh_.size() == 1) return x;
  return record(fmt::format("sdy.sharding_constraint $0 {} : {}",
                            mesh_.text(layout, x.shape().size()), x.type().text()),
                {x}, {x.type()})[0];
}

void Runtime::flush() {
  require(Scope::current() == 0, "on XLA, a tensor cannot be read within a layer");
  const profile::Zone zone("XLA");
  shared_uploads_.clear();
  std::vector<Cell*> outputs;
  std::set<const Node*> kept;
  for (const auto& [serial, cell] : Cell::alive()) {
    if (cell->stack) {
      cell->value = {};
      continue;
    }
    const Node& node = *cell->value.node;
    if (node.is_array()) {
      kept.insert(&node);
    } else if (!cell->is_view ||
               !node.needs_no_array) {  // Such as one NaN in the shape of a weight.
      outputs.push_back(cell);
    }
  }
  if (outputs.empty()) return;
  Program program(mesh_, outputs, kept);
  if (!program.last_argument.empty())
    program.arguments.push_back(upload(ops::float_tensor(program.last_argument)));
  std::vector<Buffers> results =
      is_dry_ ? pretend_to_run(program, kept, outputs.size()) : run(program, outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    Cell& cell = *outputs[i];
    cell.value = array_value(cell.value.type(), std::move(results[i]), cell.layout);
    cell.array = cell.value.node;
  }
}

std::vector<Buffers> Runtime::run(const Program& program, size_t results) {
  std::vector<const Buffers*> arguments;
  for (const Value& argument : program.arguments) arguments.push_back(&argument.node->buffers);
  const std::string key = hash_of(program.text);
  const int launch_id =
      client_.has_other_hosts() ? std::stoi(key.substr(0, 7), nullptr, 16) + 1 : 0;
  return client_.run(executable_for(key, program.text), arguments, results, launch_id);
}

std::vector<CompiledProgram> Runtime::compile_only(const DryRun& work) {
  flush();  // What is already recorded must get real values.
  is_dry_ = true;
  const auto end = c10::make_scope_exit([&] {
    is_dry_ = false;
    compiled_.reset();
    shared_uploads_.clear();
  });
  work([&] {
    flush();
    compiled_.emplace();
  });
  return compiled_.value();
}

std::vector<Buffers> Runtime::pretend_to_run(const Program& source, std::set<const Node*> arrays,
                                             size_t results) {
  if (!compiled_) return {results, Buffers(1)};
  const auto [temporary, total] = client_.memory_needed_by(source.text);
  CompiledProgram& program = compiled_->emplace_back(source.text, temporary, total);
  for (const Value& argument : source.arguments) arrays.erase(argument.node.get());
  for (const Node* array : arrays) {
    const auto& [element, shape] = array->types[0];
    int64_t bytes = c10::multiply_integers(shape) * static_cast<int64_t>(c10::elementSize(element));
    for (const Axes axes : array->layout) bytes /= mesh_.size(axes);
    program.peak_bytes += bytes;
  }
  return {results, Buffers(1)};
}

const Executable& Runtime::executable_for(const std::string& key, const std::string& text) {
  Executable& executable = executables_[key];
  if (executable) return executable;
  if (const auto folder = environment("HONE_STABLEHLO_DIR")) {
    if (std::error_code error; fs::create_directories(*folder, error), error)
      throw InputError("HONE_STABLEHLO_DIR: {}: {}; name a folder", *folder, error.message());
    write_file_atomically(fs::path(*folder) / fmt::format("{:03}.mlir", executables_.size()), text);
  }
  return executable = load_or_compile(key, text);
}

// A file starts with the hash of the rest, since XLA does not check what it loads.
Executable Runtime::load_or_compile(const std::string& key, const std::string& text) {
  if (!cache_) return client_.compile(text);
  const fs::path file = *cache_ / key;
  try {
    if (fs::exists(file)) {
      const std::string stored = read_file(file);
      const std::string bytes = stored.substr(std::min(key.size(), stored.size()));
      if (stored.starts_with(hash_of(bytes))) return client_.deserialize(bytes);
    }
  } catch (const std::exception& error) {
    log::warn("compiling a cached program again: {}", error.what());
  }
  const Stopwatch watch;
  Executable executable = client_.compile(text);
  if (constexpr double kLong = 10; watch.seconds() > kLong)
    log::info("XLA compiled a program in {}", format_duration(watch.seconds()));
  try {
    const std::string bytes = client_.serialize(executable);
    fs::create_directories(*cache_);
    write_file_atomically(file, hash_of(bytes) + bytes);
  } catch (const std::exception& error) {
    log::warn(
        "compiled programs are not kept: {}; set HONE_CACHE to a folder that you can write to",
        error.what());
    cache_.reset();
  }
  return executable;
}

}  // namespace hone::backends::xla
