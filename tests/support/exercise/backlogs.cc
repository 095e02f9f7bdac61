// Messages that pile up: at a receiver that wants another, and behind peers that take none.

#include <iostream>
#include <string>
#include <vector>

#include "tests/support/exercise/modes.h"

namespace weft::exercise {

void ReceiveLastFirst(Session& session) {
  Endpoint& endpoint = session.endpoint();
  const uint64_t last = session.options().count;
  const std::span<std::byte> buffer = session.Allocate(session.options().max_size);
  endpoint.Receive(buffer, {.tag = last}).OrThrow();
  session.AnnounceReady();
  const Status status = endpoint.Wait().status;
  Event("failure")
      .Text("code", ErrorCodeName(status.code()))
      .Text("message", status.message())
      .Print();

  Progress progress;
  for (uint64_t tag = 1; tag <= last; ++tag) {
    if (tag != last) endpoint.Receive(buffer, {.tag = tag}).OrThrow();
    progress.Add(session.Await().size);
  }
  session.Finish(progress.Summary("done"));
}

void SendPastStalledPeers(Session& session) {
  // More than a channel holds, and for a few peers less than the send queue.
  constexpr int kMessagesForEach = 300;
  Endpoint& endpoint = session.endpoint();
  std::vector<Peer> stalled;
  for (const std::string& name : session.options().stalled) {
    stalled.push_back(endpoint.Resolve(name).OrThrow());
  }
  Event("resolved").Print();
  std::string line;
  std::getline(std::cin, line);

  const std::span<std::byte> message = session.Allocate(kMaxInjectBytes);
  for (const Peer peer : stalled) {
    for (int i = 0; i < kMessagesForEach; ++i)
      endpoint.Send(peer, message, {.report = Report::kNever}).OrThrow();
  }
  SendStream(session);
}

}  // namespace weft::exercise
