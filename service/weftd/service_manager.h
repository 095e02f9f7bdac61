#pragma once

namespace weft::weftd {

// Tells systemd that the gateway is ready, if systemd started it and waits to hear that.
void AnnounceReadiness();

}  // namespace weft::weftd
