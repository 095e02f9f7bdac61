// The commands that libibverbs writes to a device's file, and what an open device holds for them.
#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <span>

#include "tests/support/efa_model/queue_pair.h"

namespace weft::efa_model {

// A request and the room for its reply. Each has the kernel's part, and then the driver's.
class Command {
 public:
  explicit Command(std::span<const std::byte> written);

  uint32_t number() const { return number_; }
  // An extended command states how long the kernel's parts are, so that they can grow.
  bool is_extended() const { return is_extended_; }

  template <typename Core>
  Core request() const {
    return Read<Core>(body_.first(is_extended_ ? core_request_bytes_ : body_.size()));
  }
  template <typename Core, typename Driver>
  Driver driver_request() const {
    return Read<Driver>(body_.subspan(is_extended_ ? core_request_bytes_ : sizeof(Core)));
  }
  // Returns 0, which is success.
  template <typename Core, typename Driver = std::byte>
  int Reply(const Core& core, const Driver& driver = {}) const {
    const size_t split = std::min(is_extended_ ? core_reply_bytes_ : sizeof core, reply_.size());
    std::memcpy(reply_.data(), &core, std::min(split, sizeof core));
    std::memcpy(reply_.data() + split, &driver, std::min(reply_.size() - split, sizeof driver));
    return 0;
  }

 private:
  // A field that an older library does not have reads as zero.
  template <typename T>
  static T Read(std::span<const std::byte> bytes) {
    T value{};
    std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof value));
    return value;
  }

  uint32_t number_ = 0;
  bool is_extended_ = false;
  std::span<const std::byte> body_;
  std::span<std::byte> reply_;
  size_t core_request_bytes_ = 0;
  size_t core_reply_bytes_ = 0;
};

struct Mr {
  Mr(Device& owner, uint32_t local_key, uint64_t pinned_bytes, uint64_t page_count,
     bool remote_read);
  Mr(const Mr&) = delete;
  Mr& operator=(const Mr&) = delete;
  ~Mr();

  Device& device;
  const uint32_t key;
  const Usage usage;
  const Usage pinned;
  const Usage pages;
  const Usage readable;
};

// One open device. Its node's lock guards it.
struct Context {
  explicit Context(Device& opened) : device(opened) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  Device& device;
  DeviceMemory memory;
  // All go by the kernel's handles. In this order, each is released before what it depends on.
  std::map<uint32_t, Usage> pds;
  std::map<uint32_t, Mr> mrs;
  std::map<int, std::weak_ptr<Channel>> channels;  // By the program's descriptor.
  std::map<uint32_t, CompletionQueue> cqs;
  std::map<uint32_t, QueuePair> qps;
  uint32_t last_handle = 0;
};

// Runs any command. This and the rest return 0 or an errno.
int Execute(Context& context, const Command& command);

// Execute calls these with the node's lock.
int AllocatePd(Context& context, const Command& command);
int FreePd(Context& context, const Command& command);
int CreateAh(Context& context, const Command& command);
int DestroyAh(Context& context, const Command& command);
int CreateChannel(Context& context, const Command& command);
int CreateCq(Context& context, const Command& command);
int DestroyCq(Context& context, const Command& command);
int CreateQp(Context& context, const Command& command);
int ModifyQp(Context& context, const Command& command);
int QueryQp(Context& context, const Command& command);
int DestroyQp(Context& context, const Command& command);
// These two may take long, and take the lock themselves.
int Register(Context& context, const Command& command);
int Deregister(Context& context, const Command& command);

// Returns a new descriptor for the program, which keeps `held` until it is closed. -1 on failure.
int GiveDescriptor(int original, std::shared_ptr<void> held);

}  // namespace weft::efa_model
