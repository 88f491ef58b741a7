#include "hone/backends/xla/runtime.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/accumulate.h>
#include <fmt/ranges.h>

#include <set>

#include "hone/base/error.h"
#include "hone/base/hash.h"
#include "hone/base/log.h"
#include "hone/base/os/calls.h"
#include "hone/base/os/machine.h"
#include "hone/base/profile.h"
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

void add_functions(std::span<const std::shared_ptr<const Function>> functions,
                   std::set<std::string>& added, std::string& text) {
  for (const auto& function : functions) {
    if (!added.insert(function->name).second) continue;
    text += function->text;
    add_functions(function->callees, added, text);
  }
}

// The module that computes some cells, and its arguments.
class Program {
 public:
  Program(const DeviceMesh& mesh, std::span<Cell* const> outputs, const std::set<const Node*>& kept)
      : mesh_(mesh) {
    Values results;
    std::vector<std::string> result_types;
    std::map<const Node*, size_t> heirs;
    for (const Cell* cell : outputs) {
      const auto old = cell->array.lock();
      if (old && !kept.contains(old.get()) && old->layout == cell->layout)
        heirs.emplace(old.get(), results.size());
      results.push_back(cell->value);
      result_types.push_back(declared(cell->value.type(), cell->layout));
    }
    Listing listing(results, 0);
    std::vector<std::string> parameters;
    Values numbers;
    for (const Value& input : listing.inputs()) {
      const Node& node = *input.node;
      require(node.is_array() || node.number,
              "on XLA, a tensor has outlived the loop that made it");
      if (node.number) {
        numbers.push_back(input);
        continue;
      }
      const auto heir = heirs.find(&node);
      const std::string name = fmt::format("%a{}", parameters.size());
      listing.name(input, name);
      parameters.push_back(
          name + ": " +
          declared(input.type(), node.layout,
                   heir != heirs.end() ? std::optional(heir->second) : std::nullopt));
      arguments.push_back(input);
    }
    const std::string prologue = take_numbers(numbers, listing, parameters);
    text = fmt::format(
        "module @hone attributes {{mhlo.num_partitions = {} : i32, mhlo.num_replicas = 1 : i32}} "
        "{{\n{}\n"
        "func.func public @main({}) -> ({}) {{\n{}{}}}\n",
        mesh.size(), mesh.size() > 1 ? mesh.declaration() : "", fmt::join(parameters, ", "),
        fmt::join(result_types, ", "), prologue, listing.text());
    std::set<std::string> added;
    add_functions(listing.callees(), added, text);
    text += "}\n";
  }

  std::string text;
  Values arguments;
  std::vector<float> last_argument;  // Unless it is empty.

 private:
  std::string declared(const Type& type, const Layout& layout,
                       std::optional<size_t> heir = {}) const {
    std::vector<std::string> attributes;
    if (mesh_.size() > 1)
      attributes.push_back("sdy.sharding = #sdy.sharding" + mesh_.text(layout, type.shape.size()));
    if (heir) attributes.push_back(fmt::format("tf.aliasing_output = {} : i32", *heir));
    return fmt::format("{} {{{}}}", type.text(), fmt::join(attributes, ", "));
  }

  // They are one argument, so that a new learning rate needs no new program.
  std::string take_numbers(const Values& numbers, Listing& listing,
                           std::vector<std::string>& parameters) {
    if (numbers.empty()) return {};
    const Type all{at::kFloat, {std::ssize(numbers)}};
    parameters.push_back("%numbers: " + declared(all, {}));
    std::string lines;
    for (const Value& number : numbers) {
      const size_t i = last_argument.size();
      lines += fmt::format(
          "  %s{0} = stablehlo.slice %numbers [{0}:{1}] : ({2}) -> tensor<1xf32>\n"
          "  %n{0} = stablehlo.reshape %s{0} : (tensor<1xf32>) -> tensor<f32>\n",
          i, i + 1, all.text());
      listing.name(number, fmt::format("%n{}", i));
      last_argument.push_back(*number.node->number);
    }
    return lines;
  }

  const DeviceMesh& mesh_;
};

}  // namespace

Runtime& Runtime::start(Client client, DeviceMesh mesh) {
  the_runtime = new Runtime(std::move(client), mesh);
  return *the_runtime;
}

Runtime* Runtime::find() { return the_runtime; }

Runtime::Runtime(Client client, DeviceMesh mesh) : client_(std::move(client)), mesh_(mesh) {
  // A CPU's programs use its own instructions, and flags change any compiler's output.
  const std::string compiler =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{}", client_.platform(), client_.version(),
                  client_.device_kind(), os::cpu_name(), environment("XLA_FLAGS").value_or(""),
                  environment("LIBTPU_INIT_ARGS").value_or(""));
  if (const auto folder = cache_folder()) cache_ = *folder / "xla" / hash_of(compiler);
}

Value Runtime::upload(const Tensor& values, const Layout& layout) {
  const Tensor stored = values.detach().to(stored_type(values.scalar_type())).contiguous();
  const Type type{stored.scalar_type(), stored.sizes().vec()};
  if (compiled_ && Scope::current() == 0) return array_value(type, {nullptr}, layout);
  const auto make = [&] {
    Buffers buffers;
    for (int device = 0; device < mesh_.size(); ++device)
      buffers.push_back(
          client_.upload(mesh_.shard_of(stored, layout, device).contiguous(), device));
    return array_value(type, std::move(buffers), layout);
  };
  if (Scope::current() == 0) return make();
  Value& shared = shared_uploads_[type.text().append(
      static_cast<const char*>(stored.const_data_ptr()), stored.nbytes())];
  if (!shared.node) shared = make();
  return shared;
}

Tensor Runtime::download(const Tensor& tensor) {
  Cell& cell = cell_of(tensor);
  if (!value_of(tensor).node->is_array()) {
    // A plain copy, since a flush may leave a view out.
    const Tensor copy = tensor_of(cell.value, tensor.scalar_type(), cell.layout);
    flush();
    cell.value = value_of(copy);
  }
  const Node& array = *cell.value.node;
  const Tensor whole = at::empty(tensor.sizes(), array.types[0].element);
  for (int device = 0; device < mesh_.size(); ++device) {
    if (!mesh_.is_first_copy(array.layout, device)) continue;
    const Tensor place = mesh_.shard_of(whole, array.layout, device);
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
  std::vector<const Buffers*> arguments;
  for (const Value& argument : program.arguments) arguments.push_back(&argument.node->buffers);
  std::vector<Buffers> results =
      compiled_ ? pretend_to_run(program.text, kept, program.arguments, outputs.size())
                : client_.run(executable_for(program.text), arguments, outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    Cell& cell = *outputs[i];
    cell.value = array_value(cell.value.type(), std::move(results[i]), cell.layout);
    cell.array = cell.value.node;
  }
}

std::vector<CompiledProgram> Runtime::compile_only(const std::function<void()>& work) {
  flush();  // What is already recorded must get real values.
  compiled_.emplace();
  const auto end = c10::make_scope_exit([&] { compiled_.reset(); });
  work();
  return *compiled_;
}

std::vector<Buffers> Runtime::pretend_to_run(const std::string& text, std::set<const Node*> arrays,
                                             const Values& arguments, size_t results) {
  const auto [temporary, new_results] = client_.memory_of(executable_for(text));
  CompiledProgram& program = compiled_->emplace_back(text, temporary, temporary + new_results);
  for (const Value& argument : arguments) arrays.insert(argument.node.get());
  for (const Node* array : arrays) {
    const auto& [element, shape] = array->types[0];
    int64_t bytes = c10::multiply_integers(shape) * static_cast<int64_t>(c10::elementSize(element));
    for (const Axes axes : array->layout) bytes /= mesh_.size(axes);
    program.peak_bytes += bytes;
  }
  return {results, Buffers(1)};
}

const Executable& Runtime::executable_for(const std::string& text) {
  const std::string key = hash_of(text);
  Executable& executable = executables_[key];
  if (executable) return executable;
  if (const auto folder = environment("HONE_STABLEHLO_DIR")) {
    fs::create_directories(*folder);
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
  Executable executable = client_.compile(text);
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
