// Touching a mapped file that someone may truncate, without dying of SIGBUS.
#pragma once

namespace weft {

namespace internal {
bool RunGuarded(void (*function)(void*), void* argument);
}  // namespace internal

// Runs `touch`, on any thread. False if it raised SIGBUS, in which case it was abandoned part of
// the way through: so it must hold no lock and own nothing with a destructor. Makes no system call
// after the first, which installs the handler. A SIGBUS elsewhere still ends the process.
template <typename Touch>
[[nodiscard]] bool GuardAgainstSigbus(Touch touch) {
  return internal::RunGuarded([](void* argument) { (*static_cast<Touch*>(argument))(); }, &touch);
}

}  // namespace weft
