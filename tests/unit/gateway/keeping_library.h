#pragma once

#include "dataplane/library/channel/outbox.h"
#include "tests/unit/gateway/fixture.h"

namespace weft {

// An endpoint with an outbox, whose records get no further by themselves.
struct KeepingLibrary : FakeLibrary {
  bool Keep(Outbox::Chain& chain, uint32_t sequence, std::string_view text) {
    if (!outbox.HasRoom(chain, text.size())) return false;
    outbox.Append(chain, sequence, {.size = static_cast<uint16_t>(text.size())}, {},
                  std::as_bytes(std::span(text)));
    return true;
  }

  const UniqueFd pages = CreateSealedMemory("pages", OutboxLayout::kBytes).OrThrow();
  Outbox outbox{layout.outbox(), pages.get(), 0, nullptr};
};

}  // namespace weft
