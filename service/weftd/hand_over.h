// What a gateway process that stops leaves in the state directory for the next: the sessions of
// atomics, and the messages that it has yet to deliver.
#pragma once

#include <filesystem>

#include "dataplane/gateway/node.h"

namespace weft::weftd {

// Before Node::Serve. It removes the files, so that no later process finds what has moved on
// since, and fails only if it cannot. A file that is unusable is logged.
Status TakeOver(const std::filesystem::path& state_dir, Node& node);

// After Node::Stop. A failure is logged.
void HandOver(const std::filesystem::path& state_dir, Node& node);

}  // namespace weft::weftd
