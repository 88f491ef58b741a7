#pragma once

#include <string>

// Google's PJRT plug-in for TPUs.
namespace hone::backends {

// The file that TPU_LIBRARY_PATH names, or else that of python3's package. It also sets the
// variables that the library reads as it loads.
std::string prepare_libtpu();

}  // namespace hone::backends
