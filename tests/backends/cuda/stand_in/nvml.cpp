#include <cstdlib>

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's names.
extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = std::getenv("STAND_IN_HAS_NO_CARD") != nullptr ? 0 : 4;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
