// hone._core. Whatever has structure crosses as JSON text; the package gives it its types.

#include <dlfcn.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "computation.h"
#include "hone/base/os/machine.h"
#include "hone/config/dotenv.h"
#include "hone/config/load.h"
#include "hone/dialects/load.h"
#include "hone/hub/hub.h"
#include "hone/launch/accelerators.h"
#include "hone/plan/planner.h"
#include "hone/tasks/tasks.h"
#include "hone/train/evaluator.h"
#include "hone/train/trainer.h"
#include "hooks.h"
#include "own_loop.h"
#include "sampler.h"

namespace hone::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using config::Config;
using Strings = std::vector<std::string>;

void set_error(const char* type, const char* message) {
  // A message may quote bytes of a file that are not UTF-8.
  const nb::object text = nb::steal(PyUnicode_DecodeUTF8(message, std::strlen(message), "replace"));
  PyErr_SetObject(nb::module_::import_("hone.errors").attr(type).ptr(), text.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*unused*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const InputError& error) {
    set_error("InputError", error.what());
  } catch (const Interrupted& stop) {
    set_error("Interrupted", stop.what());
  } catch (const std::bad_alloc&) {
    set_error("Error", "out of memory; lower train.micro_batch_tokens or use a smaller model");
  } catch (const std::exception& error) {
    set_error("Error", error.what());
  }
}

// Every way of installing puts bin/ beside the folder of the libraries.
std::string find_program() {
  Dl_info library{};
  require(dladdr(reinterpret_cast<void*>(&cache_folder), &library) != 0, "libhone_base is lost");
  return (fs::canonical(library.dli_fname).parent_path().parent_path() / "bin/hone").string();
}

void bind_config(nb::module_& module) {
  nb::class_<Config>(module, "Config")
      .def_static(
          "load",
          [](const std::string& file, const Strings& overrides) {
            config::load_dotenv(".env");
            return dialects::load(file, overrides);
          },
          "file"_a, "overrides"_a)
      .def_static(
          "load_resolved", [](const std::string& file) { return config::load_resolved(file); },
          "file"_a)
      .def("json", [](const Config& config) { return dump_json(config::to_json(config)); })
      .def("yaml", [](const Config& config) { return config::to_yaml(config); })
      .def("processes", [](const Config& config) {
        return train::Trainer(config, tasks::make_task).processes();
      });
}

void fit(const Config& config, nb::handle host) {
  run_computation([&] {
    train::Trainer trainer(config, make_task_with(host));
    trainer.add_callback(kCallbackName, make_callback(host));
    trainer.fit();
  });
}

OwnLoop::Figures validate(const Config& config, const Strings& patterns, nb::handle host) {
  return compute([&] {
    const Strings sources = train::select_models(config, patterns);
    if (!patterns.empty() && sources.size() > 1) {
      throw InputError("checkpoint: `{}` matches {} folders; name one, or call validate_all",
                       patterns[0], sources.size());
    }
    const auto scores =
        train::evaluate_models(config, std::span(sources).last(1), make_task_with(host));
    return scores[0].evaluation.flat().entries();
  });
}

std::string validate_all(const Config& config, const Strings& patterns, nb::handle host) {
  return compute([&] {
    const Strings sources = train::select_models(config, patterns);
    return dump_json(
        train::table_of(train::evaluate_models(config, sources, make_task_with(host))));
  });
}

void bind_model(nb::module_& module) {
  nb::class_<LoadedModel>(module, "Model")
      .def_static(
          "load",
          [](const std::string& source, std::optional<int> threads) {
            config::load_dotenv(".env");
            return compute([&] { return LoadedModel(source, threads.value_or(usable_cores())); });
          },
          "source"_a, "threads"_a.none())
      .def(
          "sample",
          [](const LoadedModel& model, const std::string& order) {
            return compute([&] { return dump_json(model.sample(parse_json(order, "prompts"))); });
          },
          "order"_a);
}

void bind_loop(nb::module_& module) {
  nb::class_<OwnLoop>(module, "Loop")
      .def_static(
          "open",
          [](const Config& config, nb::handle host) {
            return compute([&] { return std::make_unique<OwnLoop>(config, host); }).release();
          },
          "config"_a, "host"_a, nb::rv_policy::take_ownership, nb::keep_alive<0, 2>())
      .def(
          "forward_backward",
          [](OwnLoop& loop, const std::string& rows, const std::string& weights) {
            return compute([&] {
              return loop.forward_backward(parse_json(rows, "rows"),
                                           parse_json(weights, "weights"));
            });
          },
          "rows"_a, "weights"_a)
      .def(
          "log_probabilities",
          [](OwnLoop& loop, const std::string& rows) {
            return compute([&] { return loop.log_probabilities(parse_json(rows, "rows")); });
          },
          "rows"_a)
      .def(
          "sample",
          [](OwnLoop& loop, const std::string& order) {
            return compute([&] { return dump_json(loop.sample(parse_json(order, "prompts"))); });
          },
          "order"_a)
      .def("step", [](OwnLoop& loop) { return compute([&] { return loop.step(); }); })
      .def("save", [](OwnLoop& loop) { return compute([&] { return loop.save(); }); })
      .def("close", [](OwnLoop& loop) { run_computation([&] { loop.close(); }); })
      .def_prop_ro("steps_done", &OwnLoop::steps_done)
      .def_prop_ro("is_done", &OwnLoop::is_done);
}

void bind_functions(nb::module_& module) {
  module.def("version", [] { return HONE_VERSION; });
  module.def("program", find_program);
  module.def("cache_folder", []() -> std::optional<std::string> { return cache_folder(); });
  module.def(
      "run_folder",
      [](const std::string& output_dir) {
        return compute([&] { return hub::open_run(output_dir).string(); });
      },
      "output_dir"_a);
  module.def(
      "plan",
      [](const Config& config, const std::optional<std::string>& on) {
        std::optional<config::Accelerators> devices;
        if (on) devices = launch::find_accelerators(*on);
        return compute(
            [&] { return dump_json(plan::make_plan(config, tasks::needs_of, devices)); });
      },
      "config"_a, "on"_a.none());
  module.def("fit", fit, "config"_a, "host"_a);
  module.def("validate", validate, "config"_a, "patterns"_a, "host"_a);
  module.def("validate_all", validate_all, "config"_a, "patterns"_a, "host"_a);
}

}  // namespace
}  // namespace hone::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares it.
NB_MODULE(_core, module) {
  using namespace hone::python;
  nb::set_leak_warnings(false);  // A notebook's models live until it ends.
  nb::register_exception_translator(translate);
  bind_config(module);
  bind_model(module);
  bind_loop(module);
  bind_functions(module);
}
