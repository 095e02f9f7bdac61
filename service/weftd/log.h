// The log goes to standard error through a bounded queue and a thread of its own. So a reader that
// stops costs lines, and holds up nobody.
#pragma once

#include <cstdint>
#include <string>

namespace weft::weftd {

// Also takes in what gRPC and protobuf would write to standard error themselves.
void StartLog(const std::string& level);

// Writes out the queue, then `last_words`, and returns `exit_code`. If the reader does not take
// them in time, the process exits with that code instead. Nothing may be logged afterwards.
int FinishLog(int exit_code, const std::string& last_words = "");

uint64_t DroppedLogLines();

}  // namespace weft::weftd
