// Finding and opening the node's RDMA devices.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dataplane/base/clock.h"
#include "dataplane/base/unique_fd.h"
#include "weft/status.h"

struct ibv_context;

namespace weft {

class AddressCache;

// The numbers travel between gateways.
enum class DeviceKind : uint8_t { kEfa = 1, kRoce = 2, kInfiniBand = 3 };

// "efa", "roce" or "infiniband".
std::string_view DeviceKindName(DeviceKind kind);

using Gid = std::array<uint8_t, 16>;
// In the notation of IPv6.
std::string GidToString(const Gid& gid);

struct DeviceInfo {
  std::string name;         // "rdmap79s0".
  std::string sysfs_path;   // "/sys/class/infiniband/rdmap79s0".
  std::string device_file;  // "/dev/infiniband/uverbs0".
  DeviceKind kind = DeviceKind::kEfa;
  uint32_t vendor_id = 0;
  uint32_t part_id = 0;
  int numa_node = -1;  // -1 if unknown.

  uint8_t port = 1;
  uint8_t gid_index = 0;
  Gid gid{};
  uint16_t lid = 0;  // InfiniBand only.

  uint32_t max_datagram_size = 0;
  uint32_t max_inline_size = 0;
  uint32_t max_read_size = 0;  // 0 if Weft cannot read with this device.
  uint64_t max_registration_size = 0;
  uint32_t max_send_depth = 0;
  uint32_t max_receive_depth = 0;
  uint32_t max_completions = 0;
  uint32_t max_queue_pairs = 0;
  uint32_t max_address_handles = 0;
  bool can_limit_rnr_retries = false;

  bool can_read() const { return max_read_size != 0; }
  bool untested() const { return kind == DeviceKind::kInfiniBand; }
  // The name that a fabric's policy has for this device's link.
  std::string_view transport() const { return kind == DeviceKind::kEfa ? "efa" : "verbs"; }
};

// EFA's codes end at 18. The last counts all beyond.
inline constexpr size_t kCountedVendorErrors = 20;

// A count that several shards add to.
class SharedStatistic {
 public:
  void Add(uint64_t amount = 1) { value_.fetch_add(amount, std::memory_order_relaxed); }
  void Set(uint64_t value) { value_.store(value, std::memory_order_relaxed); }
  uint64_t Get() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<uint64_t> value_ = 0;
};

// One device's work for all fabrics.
struct RailCounters {
  SharedStatistic reads;  // Pieces that arrived.
  SharedStatistic read_bytes;
  SharedStatistic reads_moved;  // Pieces that failed here and were posted again.
  // Failed work requests by EFA's vendor code. Other devices count at 0.
  std::array<SharedStatistic, kCountedVendorErrors> errors;
  SharedStatistic rnr_pauses;
  SharedStatistic rebuilds;
  SharedStatistic down;  // 1 from a failure of a queue pair or a path until the rail next works.
};

// An open device. Any thread may use it.
class RdmaDevice {
 public:
  // Takes over `context`, and keeps `file` for as long.
  RdmaDevice(ibv_context* context, DeviceInfo info, UniqueFd file = {});
  RdmaDevice(const RdmaDevice&) = delete;
  RdmaDevice& operator=(const RdmaDevice&) = delete;
  ~RdmaDevice();

  const DeviceInfo& info() const { return info_; }
  RailCounters& counters() { return counters_; }
  const RailCounters& counters() const { return counters_; }
  ibv_context* context() const { return context_; }
  AddressCache& address_cache() { return *address_cache_; }

  // A shard calls this while it reads with one of its own devices, so that no other borrows it.
  void NoteBusy(Instant now) {
    if (IsLeftIdle(now + kBusyMemory / 2)) {
      busy_until_.store(now + kBusyMemory, std::memory_order_relaxed);
    }
  }
  bool IsLeftIdle(Instant now) const { return now >= busy_until_.load(std::memory_order_relaxed); }

  std::atomic<uint32_t> borrowers = 0;  // The queue pairs that other shards have on it.
  std::atomic<bool> refuses_low_latency = false;

 private:
  static constexpr Duration kBusyMemory = std::chrono::milliseconds(10);

  std::atomic<Instant> busy_until_;
  ibv_context* context_;
  DeviceInfo info_;
  UniqueFd file_;
  RailCounters counters_;
  std::unique_ptr<AddressCache> address_cache_;
};

using RdmaDevices = std::vector<std::shared_ptr<RdmaDevice>>;

struct UnusableDevice {
  std::string name;
  Status reason;
};

struct Discovery {
  RdmaDevices devices;  // By NUMA node, and then in the natural order of their names.
  std::vector<UnusableDevice> unusable;
  std::string absence;  // Why the system lists no device at all, or empty.

  RdmaDevices OfKind(DeviceKind kind) const;
};

// Opens every device that can be opened. It blocks.
Discovery DiscoverRdmaDevices();

// How many bytes this process may pin. Nothing if there is no limit, or it does not apply.
std::optional<uint64_t> MemlockLimit();

}  // namespace weft
