// Hands the atomics' sessions from one gateway process to the next, through a file.
#pragma once

#include <filesystem>

#include "dataplane/poller/poller.h"

namespace weft::weftd {

// Before Poller::Serve. It removes the file, so that no later process finds sessions that have
// moved on since, and fails only if it cannot. A file that is unusable is logged.
Status LoadAtomicSessions(const std::filesystem::path& file, Poller& poller);

// After Poller::Stop. A failure is logged.
void SaveAtomicSessions(const std::filesystem::path& file, Poller& poller);

}  // namespace weft::weftd
