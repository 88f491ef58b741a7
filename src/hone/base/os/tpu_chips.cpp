#include "hone/base/os/tpu_chips.h"

#include <fstream>
#include <map>

namespace hone {

TpuChips find_tpu_chips(const SystemFolders& system) {
  constexpr std::string_view kGoogle = "0x1ae0";
  // By the device's id. Google's network cards and disks have others.
  static const std::map<std::string, TpuChips> known = {
      {"0x0027", {0, "v3", 2, 2}},  {"0x005e", {0, "v4", 1, 2}},  {"0x0062", {0, "v5p", 1, 2}},
      {"0x0063", {0, "v5e", 1, 1}}, {"0x006f", {0, "v6e", 1, 1}}, {"0x0076", {0, "tpu7x", 2, 2}}};
  TpuChips found;
  std::error_code no_bus;
  for (const fs::path& device : fs::directory_iterator(system.sys / "bus/pci/devices", no_bus)) {
    const auto word_in = [&](const char* file) {
      std::string word;
      std::ifstream(device / file) >> word;
      return word;
    };
    // A chip may have several functions.
    if (device.extension() != ".0" || word_in("vendor") != kGoogle) continue;
    const auto kind = known.find(word_in("device"));
    if (kind == known.end()) continue;
    const int count = found.count + 1;
    found = kind->second;
    found.count = count;
  }
  return found;
}

}  // namespace hone
