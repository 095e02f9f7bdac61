// Shares libweft's objects between Python's threads. Everything here is called with the GIL held.
#pragma once

#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "weft/status.h"

namespace weft::python {

class GilRelease {
 public:
  GilRelease() : thread_(PyEval_SaveThread()) {}
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;

  ~GilRelease() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (const abi::__forced_unwind&) {
      // An exiting interpreter ends its daemon threads here. Unwinding would abort the process, as
      // it does with pybind11's own guard.
      for (;;) pause();
    }
  }

 private:
  PyThreadState* thread_;
};

template <typename Call>
auto WithoutGil(Call call) {
  const GilRelease release;
  return call();
}

inline void Check(const Status& status) {
  if (!status.ok()) throw Error(status.code(), std::string(status.message()));
}

template <typename T>
T Unwrap(Result<T> result) {
  Check(result.status());
  return *std::move(result);
}

// The count rises in each forked child, which tells a handle that it was inherited.
inline uint32_t fork_count = 0;

// Each call takes a share of the object, so that another thread may close the handle meanwhile.
template <typename T>
class Handle {
 public:
  // Destroying the object can wait for the gateway.
  Handle(const char* kind, T object)
      : kind_(kind),
        object_(new T(std::move(object)), [](T* last) { WithoutGil([last] { delete last; }); }) {}

  bool inherited() const { return fork_count_ != fork_count; }
  bool closed() const { return object_ == nullptr || inherited(); }

  void CheckNotInherited() const {
    if (!inherited()) return;
    throw Error(ErrorCode::kClosed, std::string("this ") + kind_ +
                                        " was inherited through fork(); attach again in the child");
  }

  std::shared_ptr<T> Share() const {
    CheckNotInherited();
    if (closed()) throw Error(ErrorCode::kClosed, std::string("this ") + kind_ + " is closed");
    return object_;
  }

  // Runs `call(object)` without the GIL.
  template <typename Call>
  auto Use(Call call) const {
    const std::shared_ptr<T> object = Share();
    return WithoutGil([&] { return call(*object); });
  }

  // Closes the handle, and returns its share.
  std::shared_ptr<T> Take() { return std::exchange(object_, nullptr); }

 private:
  const char* kind_;
  uint32_t fork_count_ = fork_count;
  std::shared_ptr<T> object_;
};

}  // namespace weft::python
