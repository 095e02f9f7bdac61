#pragma once

#include <mutex>
#include <utility>

#include "service/text/pod_name.h"

namespace weft::attach {

// Names the pod behind one listener. The name may arrive after the pod's first clients.
// Thread-safe.
class PodOrigin {
 public:
  PodName name() const {
    const std::lock_guard lock(mutex_);
    return name_;
  }
  void set_name(PodName name) {
    const std::lock_guard lock(mutex_);
    name_ = std::move(name);
  }

 private:
  mutable std::mutex mutex_;
  PodName name_;
};

}  // namespace weft::attach
