#pragma once

#include "hone/data/content.h"
#include "hone/data/document.h"
#include "hone/data/settings.h"

namespace hone::data {

// A row's tokens. Plain text comes without labels. Errors are without a location.
Example encode(Content content, Piece piece, const Settings& settings);

}  // namespace hone::data
