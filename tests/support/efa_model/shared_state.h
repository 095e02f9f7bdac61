// What the processes of one network share. All zeros is a valid start, and nothing needs a lock.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>

#include "tests/support/efa_model/efa_model.h"
#include "tests/support/efa_model/layouts.h"

namespace weft::efa_model {

inline constexpr uint32_t kMaxHosts = 64;
inline constexpr uint32_t kDevicesPerHost = 32;
// A device's number is its host times kDevicesPerHost, plus its index.
inline constexpr uint32_t kMaxDevices = kMaxHosts * kDevicesPerHost;
inline constexpr uint32_t kMaxProcesses = 64;
inline constexpr uint32_t kMaxQps = 256;
inline constexpr uint32_t kMaxMrs = 65536;

// clang-format off
enum Counter {
  kTxBytes, kTxPackets, kRxBytes, kRxPackets, kRxDrops,
  kSendBytes, kSends, kReceiveBytes, kReceives,
  kReads, kReadBytes, kReadErrors, kReadResponseBytes,
  kWrites, kWriteBytes, kWriteErrors, kWriteReceiveBytes,
  kRetransmitBytes, kRetransmitPackets, kRetransmitTimeouts, kUnresponsiveEvents, kImpairedEvents,
  // EFA has none of the rest.
  kRegionSendBytes, kRegionReads, kRegionReadBytes, kInlineSends, kDoorbells, kRnrs, kErrors,
  kCommands, kRegistrations, kDisturbedCommands, kCounterCount,
};
inline constexpr int kHardwareCounterCount = kRegionSendBytes;
inline constexpr std::array<const char*, kCounterCount> kCounterNames = {
    "tx_bytes", "tx_pkts", "rx_bytes", "rx_pkts", "rx_drops",
    "send_bytes", "send_wrs", "recv_bytes", "recv_wrs",
    "rdma_read_wrs", "rdma_read_bytes", "rdma_read_wr_err", "rdma_read_resp_bytes",
    "rdma_write_wrs", "rdma_write_bytes", "rdma_write_wr_err", "rdma_write_recv_bytes",
    "retrans_bytes", "retrans_pkts", "retrans_timeout_events", "unresponsive_remote_events",
    "impaired_remote_conn_events",
    "region_send_bytes", "region_read_wrs", "region_read_bytes", "inline_sends", "doorbells",
    "rnrs", "errors", "commands", "registrations", "disturbed_commands",
};

// What a process holds on a device.
enum Gauge {
  kPds, kCqs, kInterruptCqs, kQps, kLowLatencyQps, kAhs, kMrs, kRemoteReadMrs, kPinnedBytes, kPages,
  kGaugeCount,
};
inline constexpr std::array<const char*, kGaugeCount> kGaugeNames = {
    "pds", "cqs", "interrupt_cqs", "qps", "low_latency_qps", "ahs", "mrs", "remote_read_mrs",
    "pinned_bytes", "pages"};
// clang-format on

// A process's token in the high half, and a serial number of its own in the low half. 0 is nobody.
using OwnerId = uint64_t;

enum class Requests : uint32_t { kAll, kSends, kRdma };

// What is wrong with the firmware's commands. A stalled one goes on when the disturbance ends.
enum class Disturbance : uint32_t {
  kNone,
  kRefuseDeregistration,
  kStallDeregistration,
  kStallLargeRegistration,  // Of kLargeRegistrationBytes or more.
};
inline constexpr uint64_t kLargeRegistrationBytes = 16 << 20;
// A stalled command looks this often whether it may go on.
inline constexpr std::chrono::milliseconds kStallStep{5};

struct HostState {
  // False while the host's devices have run all the commands that they were allowed.
  bool TakeCommand() {
    for (uint64_t left = commands_left; left != 0;) {
      if (left == 1) return false;
      if (commands_left.compare_exchange_weak(left, left - 1)) break;
    }
    return true;
  }

  std::atomic<uint64_t> commands_left;  // One more than may still run. 0 is no limit.
};

// Where a QP's mailbox is. The other fields lag behind `owner`, so check the mailbox's id.
struct QpPlace {
  std::atomic<OwnerId> owner;
  std::atomic<int32_t> pid;
  std::atomic<int32_t> fd;
  std::atomic<uint64_t> offset;
};

struct DeviceState {
  std::atomic<bool> present;
  std::atomic<uint32_t> zone;
  std::atomic<uint32_t> part_id;
  std::array<std::atomic<uint64_t>, kCounterCount> counters;
  std::array<QpPlace, kMaxQps> qps;

  // The device is dead once it has sent and received this many bytes, less one. 0 is never.
  std::atomic<uint64_t> fails_at;
  std::array<std::atomic<bool>, kMaxHosts> silenced_towards;
  std::atomic<uint32_t> injected_error;
  std::atomic<Requests> injected_into;
  std::atomic<uint64_t> injections_left;
  std::atomic<Disturbance> disturbance;

  uint64_t traffic() const { return counters[kTxBytes] + counters[kRxBytes]; }
  bool failed() const {
    const uint64_t limit = fails_at;
    return limit != 0 && traffic() >= limit - 1;
  }
};

// The other fields hold only while `lkey` stays the same.
struct MrState {
  std::atomic<uint32_t> lkey;
  std::atomic<uint32_t> pd;
  std::atomic<uint32_t> access;
  std::atomic<bool> region;
  std::atomic<uint64_t> address;
  std::atomic<uint64_t> iova;
  std::atomic<uint64_t> length;
};
// An rkey differs from its lkey in this bit, so that mixing them up shows.
inline constexpr uint32_t kRemoteKeyBit = (kKeyMask + 1) / 2;

struct MemoryRange {
  uint64_t address = 0;
  bool region = false;
};

struct ProcessState {
  // Where a span of one of its MRs is, if the key, the PD, the bounds and the rights allow it.
  std::optional<MemoryRange> Resolve(uint32_t pd, const MemorySpan& span, uint32_t access) const {
    const MrState& mr = mrs[span.key % kMaxMrs];
    if (span.key == 0 || mr.lkey != span.key) return std::nullopt;
    const uint64_t offset = span.address - mr.iova;
    const uint64_t length = mr.length;
    const MemoryRange found{mr.address + offset, mr.region};
    const bool allowed = mr.pd == pd && (mr.access & access) == access && offset <= length &&
                         span.length <= length - offset;
    if (!allowed || mr.lkey != span.key) return std::nullopt;
    return found;
  }

  std::atomic<OwnerId> owner;
  std::atomic<int32_t> pid;
  std::atomic<uint32_t> host;
  std::atomic<uint32_t> doorbell;  // A futex, on which the process's device thread sleeps.
  std::atomic<uint32_t> mr_slots_used;
  std::array<std::array<std::atomic<uint64_t>, kGaugeCount>, kDevicesPerHost> gauges;
  std::array<MrState, kMaxMrs> mrs;  // By lkey modulo kMaxMrs.
};

struct NetworkState {
  std::atomic<uint32_t> last_token;
  std::array<HostState, kMaxHosts> hosts;
  std::array<DeviceState, kMaxDevices> devices;
  std::array<ProcessState, kMaxProcesses> processes;
};

}  // namespace weft::efa_model
