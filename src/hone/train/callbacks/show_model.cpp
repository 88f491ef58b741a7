#include <c10/util/accumulate.h>
#include <fmt/ranges.h>

#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/config/node.h"
#include "hone/train/callbacks/builtin.h"
#include "hone/train/callbacks/options.h"

namespace hone::train {
namespace {

class ShowModel final : public Observer {
 public:
  void on_start(Run& run) override {
    std::string table = fmt::format("a {} model:", run.model.decoder.architecture().model_type);
    for (const auto& [name, value, role] : run.model.decoder.parameters()) {
      const parallel::Placement* placement = run.placement_of(name);
      const std::vector<int64_t> shape =
          placement != nullptr ? placement->shape : value.sizes().vec();
      table +=
          fmt::format("\n  {:<60}{:>16}{:>16}  {}", name, fmt::to_string(fmt::join(shape, " x ")),
                      format_count(c10::multiply_integers(shape)),
                      value.requires_grad() ? "trained" : "frozen");
    }
    for (const std::string& line : config::split(table, "\n")) log::info("{}", line);
  }
};

}  // namespace

std::unique_ptr<Callback> make_show_model(const config::Plugin& entry, const std::string& key) {
  read_options<NoOptions>(entry, key);
  return std::make_unique<ShowModel>();
}

}  // namespace hone::train
