// What a gateway process that stops leaves in the state directory for the next: the sessions of
// atomics, and the messages that it has yet to deliver.
#pragma once

#include <filesystem>

#include "dataplane/gateway/node.h"

namespace weft::weftd {

// Loads what the last process left, and must run before Node::Serve. It removes the files, so that
// no later process finds stale state, and fails only if it cannot. An unusable file is logged.
Status TakeOver(const std::filesystem::path& state_dir, Node& node);

// Saves the state after Node::Stop. A failure is logged.
void HandOver(const std::filesystem::path& state_dir, Node& node);

}  // namespace weft::weftd
