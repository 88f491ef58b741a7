#pragma once

#include <unordered_map>

#include "hone/backends/xla/program.h"
#include "hone/base/files.h"

namespace hone::backends::xla {

// Turns what has been recorded into programs, and runs them. A process has one.
class Runtime {
 public:
  static Runtime& start(Client client, DeviceMesh mesh);
  // Null before start().
  static Runtime* find();
  static Runtime& get() { return *find(); }

  const Client& client() const { return client_; }
  const DeviceMesh& mesh() const { return mesh_; }

  Value upload(const Tensor& values, const Layout& layout = {});
  // Into main memory. Unless it is replicated, all hosts call this together.
  Tensor download(const Tensor& tensor);
  // A copy that every device has whole.
  Tensor replicated(const Tensor& tensor);
  // Asks that the compiler lay a value out so.
  Value constrain(const Value& x, const Layout& layout) const;

  // Starts one program that computes every tensor that is alive. It donates the arrays that none of
  // them has any longer.
  void flush();
  // While it does the work, arrays have no memory and programs do not run.
  std::vector<CompiledProgram> compile_only(const DryRun& work);

 private:
  Runtime(Client client, DeviceMesh mesh);

  Tensor computed(const Tensor& tensor, const Layout& layout);
  std::vector<Buffers> run(const Program& program, size_t results);
  std::vector<Buffers> pretend_to_run(const Program& source, std::set<const Node*> arrays,
                                      size_t results);
  const Executable& executable_for(const std::string& key, const std::string& text);
  Executable load_or_compile(const std::string& key, const std::string& text);

  Client client_;
  DeviceMesh mesh_;
  std::optional<fs::path> cache_;
  bool is_dry_ = false;                                      // During compile_only().
  std::optional<std::vector<CompiledProgram>> compiled_;     // Once its work has begun.
  std::unordered_map<std::string, Executable> executables_;  // By their text's hash.
  // By their bytes: the small tensors that functions have uploaded since the last flush.
  std::map<std::string, Value> shared_uploads_;
};

}  // namespace hone::backends::xla
