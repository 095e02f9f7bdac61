// Hands an endpoint's completions to the operations that they end. This is not written in Python,
// where a KeyboardInterrupt between two statements could lose a completion or free a buffer early.
#pragma once

#include <pybind11/pybind11.h>

#include <array>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "api/python/native/handle.h"
#include "api/python/native/posted.h"
#include "api/python/native/values.h"
#include "weft/weft.h"

namespace weft::python {

struct EndpointParts {
  CompletionQueue completions;
  // Notifications have their own queue, so that those that nobody takes stay under its bound.
  CompletionQueue notifications;
  Endpoint endpoint;
};

// The GIL guards its state. Of the threads that wait, one does so in libweft, and the others doze
// until it returns.
class Dispatcher {
 public:
  explicit Dispatcher(EndpointParts parts) : parts_("endpoint", std::move(parts)) {}
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;

  ~Dispatcher() {
    // A forked child would wait for ever for the parent's threads to leave the condition variable.
    if (parts_.inherited()) std::ignore = bell_.release();
  }

  const Handle<EndpointParts>& parts() const { return parts_; }
  // The epoch changes whenever operations end, and at Close.
  uint64_t epoch() const { return epoch_; }
  // These are called each time that the epoch changes.
  py::set listeners() const { return listeners_; }

  // `start(endpoint, context)` runs without the GIL, since it may copy all of the bytes. Returns
  // `posted`, or a string that says why there is no room for it.
  template <typename Start>
  py::object Post(const py::object& posted, Start start) {
    for (bool polled = false;; polled = true) {
      const Status status = TryPost(posted, start);
      if (status.code() != ErrorCode::kTryAgain) {
        Check(status);
        return posted;
      }
      if (polled) return Text(status.message());
      // Operations that have ended keep their places until this.
      Poll();
    }
  }

  void Poll() {
    parts_.CheckNotInherited();
    if (parts_.closed()) return;
    Ended ended;
    {
      const std::shared_ptr<EndpointParts> parts = parts_.Share();
      const Visit visit(*this);
      Drain(*parts, ended);
      // The waiting thread's own completion may have been among them.
      if (ended.any && waiting_) parts->completions.Interrupt();
    }
    if (ended.any) Announce(ended);
  }

  // Returns once epoch() differs from `seen`, after `timeout`, or sooner.
  void Wait(uint64_t seen, Timeout timeout) {
    parts_.CheckNotInherited();
    if (epoch_ != seen) return;
    if (waiting_ || parts_.closed()) return Doze(timeout);
    Ended ended;
    {
      const std::shared_ptr<EndpointParts> parts = parts_.Share();
      const Visit visit(*this);
      Batch batch;
      waiting_ = true;
      const size_t count = WithoutGil([&] { return parts->completions.Wait(batch, timeout); });
      waiting_ = false;
      for (size_t i = 0; i < count; ++i) End(std::move(batch[i]), ended);
      Ring();
    }
    if (ended.any) Announce(ended);
  }

  void Close(Timeout linger) {
    if (parts_.closed()) return;
    const std::shared_ptr<EndpointParts> parts = parts_.Take();
    const Status status = WithoutGil([&] { return parts->endpoint.Shutdown(linger); });
    while (visitors_ > 0) {
      parts->completions.Interrupt();
      Doze(kCloseInterval);
    }
    Ended ended;
    Drain(*parts, ended);
    ++epoch_;
    Announce(ended);
    Check(status);
  }

 private:
  static constexpr size_t kBatchSize = 8;
  static constexpr Timeout kCloseInterval = std::chrono::milliseconds(100);
  using Batch = std::array<Completion, kBatchSize>;

  struct Ended {
    bool any = false;
    std::vector<py::object> listeners;  // The set of each operation that had one.
  };

  struct Bell {
    std::mutex mutex;
    std::condition_variable rung;
    uint64_t rings = 0;  // This is written under both the GIL and `mutex`.
  };

  // Marks a thread that is starting or ending operations, which Close must let finish.
  class Visit {
   public:
    explicit Visit(Dispatcher& host) : host_(host) { ++host_.visitors_; }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() {
      if (--host_.visitors_ == 0 && host_.parts_.closed()) host_.Ring();
    }

   private:
    Dispatcher& host_;
  };

  template <typename Start>
  Status TryPost(const py::object& posted, Start& start) {
    const std::shared_ptr<EndpointParts> parts = parts_.Share();
    const Visit visit(*this);
    const uint64_t context = Posted::Of(posted).context = ++last_context_;
    unfinished_.emplace(context, posted);
    Status status = WithoutGil([&] { return start(parts->endpoint, context); });
    if (!status.ok()) unfinished_.erase(context);
    return status;
  }

  void Drain(EndpointParts& parts, Ended& ended) {
    Batch batch;
    for (size_t count = kBatchSize; count == kBatchSize;) {
      count = WithoutGil([&] { return parts.completions.Poll(batch); });
      for (size_t i = 0; i < count; ++i) End(std::move(batch[i]), ended);
    }
  }

  void End(Completion&& completion, Ended& ended) {
    auto entry = unfinished_.extract(completion.context);
    if (entry.empty()) return;
    Posted& posted = Posted::Of(entry.mapped());
    // Releasing can run finalizers, and so other threads, which must not see an operation that has
    // ended but still holds its buffers.
    posted.held.Release();
    posted.completion = std::move(completion);
    if (posted.listeners) ended.listeners.push_back(posted.listeners);
    ended.any = true;
    ++epoch_;
  }

  // Listeners must bear being called twice: one that Ctrl-C cut short is called again.
  void Announce(const Ended& ended) {
    Ring();
    if (ended.listeners.empty() && listeners_.empty()) return;
    py::list due(listeners_);
    for (const py::object& listeners : ended.listeners) {
      for (const py::handle listener : listeners) due.append(listener);
    }
    std::exception_ptr interruption;
    for (const py::handle listener : due) {
      try {
        listener();
      } catch (const py::error_already_set&) {
        interruption = std::current_exception();
        listener();
      }
    }
    if (interruption) std::rethrow_exception(interruption);
  }

  void Ring() {
    if (dozers_ == 0) return;
    const std::lock_guard lock(bell_->mutex);
    ++bell_->rings;
    bell_->rung.notify_all();
  }

  void Doze(Timeout timeout) {
    const uint64_t heard = bell_->rings;
    ++dozers_;
    WithoutGil([&] {
      std::unique_lock lock(bell_->mutex);
      bell_->rung.wait_for(lock, timeout, [&] { return bell_->rings != heard; });
    });
    --dozers_;
  }

  // This is declared ahead of `parts_`, so that the endpoint closes before the buffers go.
  std::unordered_map<uint64_t, py::object> unfinished_;
  Handle<EndpointParts> parts_;
  std::unique_ptr<Bell> bell_ = std::make_unique<Bell>();
  py::set listeners_;
  uint64_t last_context_ = 0;
  uint64_t epoch_ = 0;
  int visitors_ = 0;
  int dozers_ = 0;
  bool waiting_ = false;
};

}  // namespace weft::python
