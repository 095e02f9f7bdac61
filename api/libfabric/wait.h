// Sleeping: wait objects, wait sets, and the queues and counters that use them.
#pragma once

#include <rdma/fi_eq.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "api/libfabric/lifetime.h"
#include "weft/types.h"

namespace weft::fi {

class Fabric;

// The end of one of libfabric's timeouts, which are milliseconds, or negative for none.
class Deadline {
 public:
  explicit Deadline(int milliseconds);

  // Returns zero once the deadline has passed.
  Timeout Remaining() const;
  bool passed() const { return Remaining() == Timeout::zero(); }

 private:
  std::optional<std::chrono::steady_clock::time_point> end_;
};

// Gathers descriptors behind one, and shows that as any type of wait object. It makes its
// descriptors when they are first needed. Any thread may use it.
class WaitObject {
 public:
  explicit WaitObject(fi_wait_obj type);
  ~WaitObject();

  fi_wait_obj type() const { return type_; }
  // Serves FI_GETWAIT and FI_GETWAITOBJ.
  int Control(int command, void* argument);

  void Add(int descriptor);
  void Remove(int descriptor);

  // Forgets earlier wake-ups. Call it before looking for news, and Armed if there was none.
  void Reset();
  void Armed();
  void Wake();
  void WakeAfter(std::chrono::milliseconds delay);
  // Returns false if the deadline or a signal came first.
  bool Sleep(const Deadline& deadline);

 private:
  class Descriptors;
  class Broadcaster;

  Descriptors& Open();

  const fi_wait_obj type_;
  std::mutex mutex_;
  std::unique_ptr<Descriptors> descriptors_;
  std::unique_ptr<Broadcaster> broadcaster_;
};

// Keeps the descriptor of one of the library's queues or counters in a wait object.
class DescriptorWatch {
 public:
  DescriptorWatch() = default;
  DescriptorWatch(const DescriptorWatch&) = delete;
  DescriptorWatch& operator=(const DescriptorWatch&) = delete;
  ~DescriptorWatch() { Stop(); }

  // Returns whether `wait` will wake at the next news of `source`.
  template <typename Source>
  bool Arm(WaitObject& wait, Source& source) {
    const std::lock_guard lock(mutex_);
    if (wait_ == nullptr) {
      descriptor_ = source.Descriptor().OrThrow();
      wait.Add(descriptor_);
      wait_ = &wait;
    }
    return source.ReadyToSleep();
  }

  void Stop() {
    const std::lock_guard lock(mutex_);
    if (wait_ != nullptr) std::exchange(wait_, nullptr)->Remove(descriptor_);
  }

 private:
  std::mutex mutex_;
  WaitObject* wait_ = nullptr;
  int descriptor_ = -1;
};

class WaitSet;

// A queue or a counter.
class FiWaitable {
 public:
  static int CheckAttributes(fi_wait_obj type, fid_wait* set);

  // Makes progress, and says whether a sleeper should be awake.
  virtual bool TakeNews() = 0;
  // Prepares to sleep, and returns false if there may be news already.
  virtual bool Arm() = 0;

  bool can_wait() const { return own_.type() != FI_WAIT_NONE; }
  // Returns the object's own wait object, or that of its set.
  WaitObject& wait_object();

 protected:
  FiWaitable(fi_wait_obj type, fid_wait* set);
  virtual ~FiWaitable();

  // The set calls virtual methods, so an object may be in it only while it is fully constructed.
  void JoinSet();
  void LeaveSet();
  int ControlWait(int command, void* argument);

 private:
  WaitObject own_;
  Use<WaitSet> set_;
};

enum class Readiness { kNews, kUnsettled, kArmed };
Readiness PrepareToSleep(std::span<FiWaitable* const> all);

class WaitSet : public fid_wait, public Used {
 public:
  using Fid = fid_wait;
  static constexpr size_t kClass = FI_CLASS_WAIT;

  static int Open(fid_fabric* fabric, fi_wait_attr* attributes, fid_wait** result);
  int Close();
  int Control(int command, void* argument);
  int Wait(int timeout);

  // Appends the members, which stay open while the lock is held.
  std::unique_lock<std::recursive_mutex> Collect(std::vector<FiWaitable*>& all);

 private:
  friend class FiWaitable;

  WaitSet(Fabric* fabric, fi_wait_obj type);
  Readiness Prepare();

  Use<Fabric> fabric_;
  WaitObject wait_;
  std::recursive_mutex mutex_;  // This is recursive because fi_trywait may name a set twice.
  std::vector<FiWaitable*> members_;
};

}  // namespace weft::fi
