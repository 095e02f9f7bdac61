// The modes that main.cc lists. Each throws on failure.
#pragma once

#include "tests/support/exercise/session.h"

namespace weft::exercise {

void SendStream(Session& session);
void ReceiveStream(Session& session);
void Ping(Session& session);
void Pong(Session& session);
void AwaitPending(Session& session);

void ReceiveLastFirst(Session& session);
void SendPastStalledPeers(Session& session);

void Depart(Session& session);
void Collect(Session& session);

void Lend(Session& session);
void Borrow(Session& session);

void Hold(Session& session);
void WriteRegion(Session& session);
void ReadRegion(Session& session);
void WriteAndReadBack(Session& session);

void Count(Session& session);
void Serve(Session& session);
void Reach(Session& session);

}  // namespace weft::exercise
