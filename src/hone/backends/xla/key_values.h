#pragma once

#include <pjrt_c_api.h>

#include "hone/backends/xla/module.h"

namespace hone::backends::xla {

// Gives a new client the hosts' store, through which it finds the others. `hosts` outlives it.
void offer_store(Hosts& hosts, PJRT_Client_Create_Args& arguments);

}  // namespace hone::backends::xla
