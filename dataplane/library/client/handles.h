// The public handles, and the attachment by which they reach their gateway. Handles check that they
// are open, take the domain's lock, and leave the work to the folders below.
//
// May use: api/include, dataplane/base, dataplane/formats, dataplane/library/buffers,
// dataplane/library/channel, dataplane/library/endpoint, dataplane/library/wait, dataplane/ring.
#pragma once

#include <memory>
#include <utility>

#include "dataplane/library/client/attachment.h"
#include "dataplane/library/client/profile.h"
#include "dataplane/library/endpoint/endpoint_core.h"
#include "dataplane/library/wait/domain_lock.h"

namespace weft::internal {

// Keeps the attachment for as long as something that it made lives.
class Attached {
 public:
  explicit Attached(std::shared_ptr<Attachment> attachment) : attachment_(std::move(attachment)) {}

  bool inherited() const { return process_.inherited(); }
  Attachment& attachment() const { return *attachment_; }

 private:
  const ProcessStamp process_;
  const std::shared_ptr<Attachment> attachment_;
};

class EndpointState : public Attached {
 public:
  static Result<std::unique_ptr<EndpointState>> Open(std::shared_ptr<Attachment> attachment,
                                                     const attach::OpenEndpoint& request,
                                                     const EndpointOptions& options);

  // In a thread-safe domain, make and destroy it under the lock.
  EndpointState(std::shared_ptr<Attachment> attachment, std::shared_ptr<EndpointFiles> files,
                EndpointSettings settings, EndpointResources resources)
      : Attached(std::move(attachment)),
        files_(std::move(files)),
        core_(std::move(settings), std::move(resources)) {}

  const EndpointSettings& settings() const { return core_.settings(); }
  DomainLock* domain_lock() const { return core_.domain_lock(); }
  Queue& own_queue() { return core_.own_queue(); }

  // Null unless the handle is this process's own, and a call needs no lock and is not profiled.
  EndpointCore* unguarded() {
    return !inherited() && guarded_.load(std::memory_order_relaxed) == 0 ? &core_ : nullptr;
  }

  // Runs call(core), which may give the core work that a sleeping thread must hear of.
  template <typename Call>
  [[gnu::always_inline]] auto Use(Call call) {
    if (domain_lock() == nullptr) [[likely]] {
      return call(core_);
    }
    return domain_lock()->Run([call, this] {
      auto result = call(core_);
      core_.loop().Disarm();
      return result;
    });
  }

 private:
  static constexpr std::atomic<uint32_t> kAlways{1};

  const std::shared_ptr<EndpointFiles> files_;
  EndpointCore core_;
  // One test stands for both the lock and the profile.
  const std::atomic<uint32_t>& guarded_ =
      domain_lock() != nullptr ? kAlways : ProfileOf(core_.loop()).wanted;
};

class QueueState final : public Attached, public Queue {
 public:
  QueueState(const std::shared_ptr<Attachment>& attachment, size_t size)
      : Attached(attachment), Queue(attachment->domain_lock(), size) {}
};

class CounterState final : public Attached, public Counter {
 public:
  explicit CounterState(const std::shared_ptr<Attachment>& attachment)
      : Attached(attachment), Counter(attachment->domain_lock()) {}
};

class EventQueueState final : public Attached, public EventQueueCore {
 public:
  EventQueueState(const std::shared_ptr<Attachment>& attachment, const EventQueueOptions& options)
      : Attached(attachment), EventQueueCore(attachment->domain_lock(), options) {}
};

class AddressVectorState final : public Attached, public AddressVectorCore {
 public:
  explicit AddressVectorState(const std::shared_ptr<Attachment>& attachment)
      : Attached(attachment), AddressVectorCore(attachment->welcome().fabric) {}
};

class RegistrationState : public Attached {
 public:
  RegistrationState(std::shared_ptr<Attachment> attachment, std::shared_ptr<RegisteredMemory> added)
      : Attached(std::move(attachment)), memory(std::move(added)) {}

  const std::shared_ptr<RegisteredMemory> memory;
};

class RegionState {
 public:
  static Result<std::shared_ptr<RegionState>> Create(const std::shared_ptr<Attachment>& attachment,
                                                     size_t size, const RegionOptions& options);
  static Result<std::shared_ptr<RegionState>> Draft(const std::shared_ptr<Attachment>& attachment,
                                                    size_t size, const DraftOptions& options);
  static Result<std::shared_ptr<RegionState>> Open(const std::shared_ptr<Attachment>& attachment,
                                                   std::string_view name);

  explicit RegionState(std::shared_ptr<const RegionHandle> handle) : handle_(std::move(handle)) {}
  ~RegionState();

  Status Commit();

  bool inherited() const { return process_.inherited(); }
  // Operations hold it too. The last to let go closes the region.
  const std::shared_ptr<const RegionHandle>& handle() const { return handle_; }

 private:
  const ProcessStamp process_;
  const std::shared_ptr<const RegionHandle> handle_;
};

template <typename Pointer>
bool IsOpen(const Pointer& state) {
  return state != nullptr && !state->inherited();
}

// Whether something can be used together with `owner`.
template <typename Pointer>
Status CheckCompanion(const Attached& owner, const Pointer& state, std::string_view what) {
  if (!IsOpen(state)) return NotOpen(what);
  if (&state->attachment() == &owner.attachment()) return {};
  return {ErrorCode::kInvalidArgument,
          "the " + std::string(what) + " was made by another Domain object"};
}

// Asks the gateway for an endpoint's address until `accept` takes it, and calls `pause` in between.
Status AwaitEndpoint(Attachment& attachment, std::string_view name, Timeout timeout,
                     const std::function<Status(const attach::Resolve::Reply&)>& accept,
                     const std::function<Status(Duration)>& pause);

// What the accessors of a closed handle return.
inline const std::string& NoName() {
  static const std::string* const kEmpty = new std::string;
  return *kEmpty;
}

}  // namespace weft::internal
