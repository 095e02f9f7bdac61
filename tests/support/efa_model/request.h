#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "tests/support/efa_model/device.h"
#include "tests/support/efa_model/layouts.h"

namespace weft::efa_model {

using Clock = std::chrono::steady_clock;

class QueuePair;

// An entry of a send queue, from its doorbell to its completion.
struct Request {
  uint64_t length() const {
    if (inline_data) return inline_data->size();
    uint64_t total = 0;
    for (const MemorySpan& span : spans) total += span.length;
    return total;
  }

  QueuePair* qp = nullptr;  // Null once the QP is gone and the packet is still on its way.
  Device* device = nullptr;
  uint32_t pd = 0;
  uint32_t source_qpn = 0;
  bool srd = true;
  uint8_t rnr_retry = kRetryForEver;

  uint16_t id = 0;
  Operation operation = Operation::kSend;
  std::optional<uint32_t> immediate;
  std::vector<MemorySpan> spans;
  std::optional<std::vector<std::byte>> inline_data;
  MemorySpan remote;
  const Ah* ah = nullptr;  // Null if its number named none.
  uint32_t ah_generation = 0;
  uint32_t destination = 0;
  uint32_t destination_qpn = 0;
  uint32_t qkey = 0;

  bool started = false;
  bool left_before_silence = false;
  bool delivered = false;
  bool between_regions = false;
  uint32_t rnrs = 0;
  std::optional<Clock::time_point> silent_since;
  std::optional<MemoryRange> remote_memory;  // As it was found for the last piece.
  std::vector<uint32_t> pieces_left;
  std::optional<uint32_t> outcome;  // Known, and not yet reported.
};

}  // namespace weft::efa_model
