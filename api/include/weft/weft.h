// The whole client library. Start at weft::Domain::Attach, and link with -lweft.
#pragma once

#include "weft/domain.h"
#include "weft/endpoint.h"
#include "weft/region.h"
#include "weft/status.h"
#include "weft/types.h"
