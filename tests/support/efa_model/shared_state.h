// What the processes of one network share. All zeros is a valid start, and nothing needs a lock.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "tests/support/efa_model/efa_model.h"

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
  kDisturbedCommands, kCounterCount,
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
    "rnrs", "errors", "disturbed_commands",
};
// clang-format on

// What a process holds on a device.
enum Gauge { kPds, kCqs, kQps, kAhs, kMrs, kRemoteReadMrs, kPinnedBytes, kGaugeCount };
inline constexpr std::array<const char*, kGaugeCount> kGaugeNames = {
    "pds", "cqs", "qps", "ahs", "mrs", "remote_read_mrs", "pinned_bytes"};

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

struct DeviceState {
  std::atomic<bool> present;
  std::atomic<uint32_t> zone;
  std::atomic<uint32_t> part_id;
  std::array<std::atomic<uint64_t>, kCounterCount> counters;
  std::array<std::atomic<OwnerId>, kMaxQps> qps;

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
inline constexpr uint32_t kRemoteKeyBit = 1U << 31;

struct ProcessState {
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
  std::array<DeviceState, kMaxDevices> devices;
  std::array<ProcessState, kMaxProcesses> processes;
};

// Stands for one posted receive. A sender fills it in, and the receiver copies it out.
struct Packet {
  std::atomic<bool> arrived;
  bool from_write;
  bool has_immediate;
  uint32_t immediate;
  uint32_t source_device;
  uint32_t source_qpn;
  uint32_t length;
  std::array<std::byte, kMaxMessageBytes> payload;
};

// The side of a QP that others see. In its file, `depth` packets follow it.
struct Mailbox {
  uint32_t process;
  uint32_t pd;
  uint32_t depth;
  bool srd;
  std::atomic<bool> receiving;
  std::atomic<bool> armed;   // The owner wants its doorbell rung for each packet.
  std::atomic<bool> killed;  // An injected fault, which the owner has yet to act on.
  std::atomic<uint32_t> qkey;
  std::array<std::atomic<bool>, kMaxDevices> has_ah_for;

  // A ring of posted receives. The owner adds to it, and senders race to take from it.
  struct Receive {
    uint32_t packet;
    uint32_t capacity;
  };
  std::atomic<uint64_t> posted;
  std::atomic<uint64_t> taken;
  std::array<std::atomic<Receive>, kMaxReceiveDepth> ring;

  Packet& packet(uint32_t index) { return reinterpret_cast<Packet*>(this + 1)[index]; }
};

}  // namespace weft::efa_model
