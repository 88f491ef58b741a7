#pragma once

#include <functional>
#include <optional>
#include <type_traits>

namespace hone::python {

// Runs the work without the GIL, one thread at a time. Whatever the caller has set in PyTorch, such
// as no_grad, autocast or a thread count, does not reach the work and is as before afterwards. A
// signal asks the work to stop, and Interrupted is then thrown.
void run_computation(const std::function<void()>& work);

template <class Work>
auto compute(const Work& work) {
  std::optional<std::invoke_result_t<Work>> result;
  run_computation([&] { result.emplace(work()); });
  return std::move(*result);
}

// From within such work: holds the GIL for the call.
void call_python(const std::function<void()>& call);

// For work that did not start with backends::start_runtime().
void use_threads(int count);

}  // namespace hone::python
