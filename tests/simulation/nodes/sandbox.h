// Gives each seed a process of its own, on pages that the seeds before it have already touched.
// Faulting fresh pages in would cost several times as much as the simulation itself.
//
// The processes share one address space, in turn. Each finds the program's variables and its heap
// as the first did, so a seed does the same alone as after others. sandbox.cc replaces operator new
// and the product's mmap to that end.
#pragma once

#include <cstddef>
#include <functional>

#include "dataplane/base/bytes.h"

namespace weft::simulation {

// Returns the process's status, as waitpid gives it. The caller must end with _exit, as the
// destructors of static objects that `body` made are still registered.
int RunInSandbox(const std::function<void()>& body);

inline constexpr size_t kLargestBlock = 512 * kMiB;

// Zeroed and sparse. For use in a sandbox, with which it ends.
MutableBytes TakeBlock(size_t size);

}  // namespace weft::simulation
