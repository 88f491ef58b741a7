#pragma once

#include "hone/serve/access.h"
#include "hone/serve/scheduler.h"

namespace hone::serve {

// The endpoints of OpenAI's API that a text model can answer, and /health. The arguments must
// outlive the handlers.
HttpServer::Handlers make_api(const Access& access, const Catalog& catalog, Scheduler& scheduler);

}  // namespace hone::serve
