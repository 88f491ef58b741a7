#pragma once

#include <algorithm>
#include <string>

#include "hone/formats/gguf/file.h"
#include "hone/model/architecture.h"

namespace hone::formats::gguf {

// A model's family as llama.cpp names it. llama.cpp has code for each, and reads only some of the
// switches from the file.
class Family {
 public:
  // What llama.cpp would compute differently is an InputError.
  explicit Family(const model::Architecture& architecture);

  const std::string& name() const { return name_; }
  bool is(std::initializer_list<std::string_view> names) const {
    return std::ranges::count(names, name_) > 0;
  }

  // The widest of any layer.
  int64_t window() const;
  // Whether llama.cpp has that window.
  bool keeps_window() const;

 private:
  // Every so many layers have no window. 0 if llama.cpp has no rule of its own.
  int64_t window_period() const;
  void refuse_if(bool differs, std::string_view setting) const;
  void check_blocks() const;
  void check_layers() const;
  void check_experts() const;
  void check_ropes() const;

  const model::Architecture& a_;
  std::string name_;
};

// All keys of the file that describe the model, and the tensors of RoPE's factors.
void add_settings(Writer& writer, const model::Architecture& architecture, const Family& family);

}  // namespace hone::formats::gguf
