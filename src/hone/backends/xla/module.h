#pragma once

#include "hone/config/mesh.h"
#include "hone/ops/backend.h"

// The way into hone-xla.so, which alone knows PJRT.
namespace hone::backends::xla {

// Starts the plug-in, once in a process. A mesh that does not suit its devices is an InputError.
extern "C" const ops::Backend* hone_open_xla(const std::string& plugin, const config::Mesh& mesh);

}  // namespace hone::backends::xla
