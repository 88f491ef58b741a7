// libFuzzer's entry points. Seeds, words and inputs are written to the current folder.
#include <algorithm>
#include <cstdint>
#include <sstream>

#include "fuzz/mutate_json.h"
#include "fuzz/target.h"
#include "hone/base/error.h"
#include "hone/base/log.h"

namespace hone::fuzz {
namespace {

Target declared;

std::string dictionary_of(const std::string& words) {
  std::istringstream stream(words);
  std::string lines;
  for (std::string word; stream >> word;) {
    lines += '"';
    for (const char c : word) lines += fmt::format("\\x{:02X}", static_cast<uint8_t>(c));
    lines += "\"\n";
  }
  return lines;
}

void write_start() {
  int count = 0;
  for (const std::string& seed : declared.seeds()) {
    write_input(fmt::format("corpus/seed-{}", ++count), seed);
  }
  write_input("words.txt", dictionary_of(declared.words ? declared.words() : "null"));
}

}  // namespace

bool declare(const Target& target) {
  declared = target;
  return true;
}

fs::path write_input(const fs::path& name, std::string_view bytes) {
  const fs::path path = "." / name;
  make_folders(path.parent_path());
  fs::remove(path);  // Some file systems flush a file that is cut short and written again.
  File(path).write(bytes);
  return path;
}

}  // namespace hone::fuzz

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  hone::log::mute();
  hone::fuzz::write_start();
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    hone::fuzz::declared.read({reinterpret_cast<const char*>(data), size});
  } catch (const hone::InputError& refusal) {
    hone::require(*refusal.what() != 0, "a refusal without a message");
  }
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  const auto changed = seed % 2 == 0
                           ? hone::fuzz::mutate_json({reinterpret_cast<char*>(data), size}, seed)
                           : std::nullopt;
  if (!changed || changed->size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  std::ranges::copy(*changed, data);
  return changed->size();
}
}
