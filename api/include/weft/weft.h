// The public headers of libweft. This one includes all of its API.
//
// May use: nothing.
#pragma once

#include "weft/address_vector.h"
#include "weft/atomic.h"
#include "weft/buffer.h"
#include "weft/completion.h"
#include "weft/domain.h"
#include "weft/endpoint.h"
#include "weft/event.h"
#include "weft/operations.h"
#include "weft/region.h"
#include "weft/registration.h"
#include "weft/status.h"
#include "weft/types.h"
