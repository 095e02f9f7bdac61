// The side of a QP that other processes see. It lies in the memory of its owner's device.
#pragma once

#include "tests/support/efa_model/shared_state.h"

namespace weft::efa_model {

// A QP whose owner is stopped has no receive free once this many packets wait for it.
inline constexpr uint32_t kMaxPackets = 4096;

struct PostedReceive {
  uint16_t id = 0;
  uint32_t count = 0;
  std::array<MemorySpan, kMaxReceiveSges> spans{};
};

// A sender fills it in, and the owner copies it to where its receive says.
struct Packet {
  PostedReceive receive;
  bool from_write;
  bool has_immediate;
  uint32_t immediate;
  uint32_t source_device;
  uint32_t source_qpn;
  uint32_t length;
  std::array<std::byte, kMaxMessageBytes> payload;
};

enum class PacketState : uint8_t { kNeverUsed, kFree, kFilling, kArrived };

// It turns to zeros when its QP is destroyed, and then has no receive.
struct Mailbox {
  // Takes the oldest receive if it has room for `bytes`. Returns kOk or the sender's error.
  uint32_t TakeReceive(uint64_t bytes, PostedReceive& receive) {
    for (uint64_t first = taken;;) {
      const auto posted = static_cast<uint16_t>(doorbell - first);
      uint64_t room = 0;
      receive = {};
      for (bool last = posted == 0; !last && receive.count < kMaxReceiveSges;) {
        const ReceiveEntry entry = ring[(first + receive.count) & ring_mask];
        receive.id = entry.id;
        receive.spans[receive.count++] = entry.span();
        room += entry.length;
        last = entry.is_last();
      }
      const uint32_t outcome = posted == 0    ? kReceiverNotReady
                               : bytes > room ? kReceiveTooSmall
                                              : kOk;
      // A refusal, too, stands only if no other sender has moved the ring meanwhile.
      const uint64_t next = outcome == kOk ? first + receive.count : first;
      if (taken.compare_exchange_strong(first, next)) return outcome;
    }
  }

  // Takes the first free packet, so that few of them ever have pages.
  std::optional<uint32_t> TakePacket() {
    for (uint32_t i = 0; i < kMaxPackets; ++i) {
      for (PacketState state = states[i]; state <= PacketState::kFree;) {
        if (states[i].compare_exchange_weak(state, PacketState::kFilling)) return i;
      }
    }
    return std::nullopt;
  }

  // The program maps these two, so senders see a receive as soon as it is posted.
  std::atomic<uint32_t> doorbell;  // It counts entries in 16 bits.
  std::array<std::byte, kMappingAlignment - sizeof doorbell> rest_of_its_page;
  std::array<ReceiveEntry, kMaxReceiveDepth> ring;

  OwnerId id;
  uint32_t process;
  uint32_t qpn;
  uint32_t pd;
  uint32_t ring_mask;
  bool srd;
  std::atomic<bool> receiving;
  std::atomic<bool> killed;  // An injected fault, which the owner has yet to act on.
  std::atomic<uint32_t> qkey;
  std::atomic<uint64_t> taken;
  std::atomic<uint64_t> arrivals;
  std::array<std::atomic<bool>, kMaxDevices> has_ah_for;
  std::array<std::atomic<PacketState>, kMaxPackets> states;
  std::array<Packet, kMaxPackets> packets;
};

}  // namespace weft::efa_model
