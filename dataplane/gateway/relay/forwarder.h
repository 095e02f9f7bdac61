// Sends on what endpoints have written for other endpoints.
#pragma once

#include "dataplane/gateway/relay/outbox_deliveries.h"
#include "dataplane/gateway/relay/room_queue.h"
#include "dataplane/gateway/relay/uplink.h"

namespace weft::gateway {

// A record that finds no room on its connection waits in its route's *line*, so the endpoint's
// other routes go on, and other domains pass it. One that finds the line full is sent again from
// the outbox.
class Forwarder {
 public:
  // An endpoint's lines hold this much together. A long record takes only its KeptRecord of that.
  static constexpr size_t kMaxBytesInLines = 8 * kMiB;

  Forwarder(RoomQueue& room, OutboxDeliveries& deliveries) : room_(room), deliveries_(deliveries) {}

  // `kind` is kData, kKept, kSignal or kFlush, and `rest` is what that kind has after its header.
  void Forward(Instant now, Uplink& from, UplinkKind kind, const ChannelHeader& header,
               ConstBytes rest);
  // Empties the line of an endpoint that has ended, and returns the bytes sent. The first records
  // go at once. Of the rest only signals do, since the outbox repeats the data.
  uint64_t FinishLine(Uplink& from, Route& route);
  // Drops the line of a route that is down, whose records will be sent again.
  void DropLine(Uplink& from, Route& route);

 private:
  // Returns the bytes that it took from the outbox.
  size_t Send(Uplink& from, Route& route, UplinkKind kind, const ChannelHeader& header,
              ConstBytes rest);
  [[gnu::noinline]] void Wait(Instant now, Uplink& from, Route& route, UplinkKind kind,
                              const ChannelHeader& header, ConstBytes rest);
  // Sends the first record of the line, and returns what it counts for.
  size_t SendFirst(Uplink& from, Route& route);
  uint64_t Serve(Uplink& from, Route& route, uint64_t most);

  RoomQueue& room_;
  OutboxDeliveries& deliveries_;
  OutboxReader::Buffer buffer_;
  RecordQueue spare_;  // The room of the last line that ended.
};

}  // namespace weft::gateway
