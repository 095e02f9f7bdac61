// The source's half of pulls: the slices that the peer has asked for, and what of them is left to
// send.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "dataplane/transport/connection_types.h"
#include "dataplane/transport/message_stream.h"
#include "dataplane/transport/range_set.h"
#include "dataplane/transport/wire.h"

namespace weft {

class PullServer {
 public:
  struct Sendable {
    uint64_t slice = 0;
    Range range;  // Within the pull.
    bool is_resend = false;
  };

  PullServer(ConnectionHandler& handler, StreamSender& stream)
      : handler_(handler), stream_(stream) {}

  // False if the slice breaks the protocol.
  [[nodiscard]] bool OnSlice(const wire::Slice& slice);
  void OnCancel(uint64_t slice_id);

  bool has_work() const { return !ready_.empty(); }
  // What to send next. Slices that ask for nothing get their verdict here.
  std::optional<Sendable> Next();
  // Fills `room` with the front of Next(), which then counts as sent. False if the source is gone,
  // which fails the slice.
  [[nodiscard]] bool Read(const PullRoom& room);

  // One of these is called for each range that has been sent.
  void OnAcknowledged(uint64_t slice_id, Range range);
  void OnLost(uint64_t slice_id, Range range);

  bool owes_verdicts() const { return verdicts_owed_ != 0; }
  // Queues the verdicts that the stream has room for, and says whether there were any.
  bool SendVerdicts() { return owes_verdicts() && QueueVerdicts(); }

  void Trim();

 private:
  enum class State : uint8_t { kFree, kServing, kJudged };

  struct Slot {
    State state = State::kFree;
    ErrorCode verdict = ErrorCode::kOk;
    bool is_ready = false;
    wire::Slice slice{};
    Range unsent;
    RangeSet lost;
    uint64_t unacknowledged = 0;
  };

  bool QueueVerdicts();
  Slot* FindServing(uint64_t slice_id);
  void Leave(Slot& slot, State next);
  void Judge(Slot& slot, ErrorCode verdict);

  ConnectionHandler& handler_;
  StreamSender& stream_;
  std::vector<Slot> slots_;
  std::vector<uint16_t> ready_;  // Slots with something to send, in the order to serve them.
  size_t verdicts_owed_ = 0;
  uint64_t last_slice_id_ = 0;
};

}  // namespace weft
