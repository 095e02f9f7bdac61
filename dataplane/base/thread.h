#pragma once

#include <functional>
#include <thread>

#include "weft/status.h"

namespace weft {

// Starts a thread that none of the program's signals lands on. `name` has 15 bytes at most.
Result<std::thread> StartQuietThread(const char* name, std::function<void()> body);

}  // namespace weft
