// The process's standard streams and signals.
#pragma once

#include <chrono>
#include <string_view>

#include "absl/status/status.h"

namespace weft::ctl {

// A wait looks at InterruptingSignal() this often, since a signal may land on one of gRPC's
// threads.
inline constexpr std::chrono::milliseconds kInterruptCheckPeriod{50};

// Keeps a socket from taking the number of a standard stream that was closed.
void ReserveStandardStreams();

// Writes to standard output. If its reader has gone, the process ends quietly by SIGPIPE.
absl::Status Print(std::string_view bytes);

// Writes to standard error, whose failures nobody can be told of.
void Tell(std::string_view text);

struct TerminalSize {
  size_t rows = 24;
  size_t columns = 80;
};
TerminalSize SizeOfTerminal(int fd);

// From now on SIGINT, SIGTERM and SIGHUP are only noted, so that the command can clean up. One that
// comes more than a second after the first ends the process.
void CatchInterrupts();
// Returns the signal that was noted, or 0.
int InterruptingSignal();
// Fails with CANCELLED once a signal has been noted.
absl::Status CheckInterrupt();
// Returns false if a signal cut the sleep short.
bool SleepUnlessInterrupted(std::chrono::nanoseconds duration);

}  // namespace weft::ctl
