// A software model of EFA's kernel driver and device, on which the real libibverbs and libefa run:
//
//   LD_PRELOAD=build/tests/libweft-efa-model.so WEFT_EFA_MODEL_DIR=DIRECTORY ibv_devinfo
//
// Processes that name one directory are on one network. profile.h lists the other variables.
// control.h injects faults and reads counters, as do weft-efa-control and support/efa.py.
//
// The model refuses what the driver and the device refuse. Where a device would lose data without
// a sign, it aborts with a line that starts "efa model:". Its timings say nothing about EFA's.
//
// system_calls.cc takes the libraries' calls of the kernel, and commands.h answers them. A thread
// in each process then plays its devices: it polls the doorbells, and wire.h decides what becomes
// of each request. A send is left in a shared mailbox, and RDMA uses process_vm_readv and
// process_vm_writev. Processes share no lock, so a stopped or killed one holds up nobody.
// Hence these limits:
//  - All processes need one user and one pid namespace, and allow that user to trace them.
//  - Pages are not pinned: memory must stay mapped while it is registered.
//  - A stopped process's own work waits, and one that is killed in mid-copy uses up a receive.
//  - Limits other than that on QPs apply to each process, not to their sum.
//  - A doorbell is only memory, so taking a completion disarms a queue that has just been armed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace weft::efa_model {

// The device's own status, which a completion carries as vendor_err.
enum VendorError : uint32_t {
  kOk = 0,
  kFlushed = 1,
  kQpFault = 2,
  kUnsupportedOperation = 3,
  kInvalidAh = 4,
  kBadLocalKey = 5,
  kTooLong = 6,
  kBadRemoteKey = 7,
  kRemoteReset = 8,
  kBadDestinationQp = 9,
  kReceiverNotReady = 10,
  kReceiveTooSmall = 11,
  kBadResponse = 12,
  kWentSilent = 13,
  kUnknownToTarget = 14,
  kNeverAnswered = 15,
  kFeatureMismatch = 18,
};

inline constexpr uint32_t kMaxMessageBytes = 8928;
inline constexpr uint32_t kMaxSendDepth = 4096;
inline constexpr uint32_t kMinSendDepth = 32;
inline constexpr uint32_t kMaxReceiveDepth = 32768;
inline constexpr uint32_t kMaxSendSges = 2;
inline constexpr uint32_t kMaxReceiveSges = 3;
inline constexpr uint32_t kMaxCqEntries = 1 << 20;
inline constexpr uint32_t kGrhBytes = 40;
inline constexpr uint8_t kRetryForEver = 7;
inline constexpr uint8_t kLowLatencyServiceLevel = 8;
inline constexpr uint16_t kNoAh = 0xffff;
inline constexpr uint32_t kFirstPartId = 0xefa0;
// What a program maps by itself is aligned to this, which suits any page size.
inline constexpr size_t kMappingAlignment = 65536;

[[noreturn]] inline void Abort(const std::string& why) {
  std::fprintf(stderr, "efa model: %s\n", why.c_str());
  std::abort();
}

// Commands and queues carry addresses as integers.
inline void* AsPointer(uint64_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace weft::efa_model
