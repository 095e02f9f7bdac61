// The libfabric provider, which is built on libweft's public headers alone. This header has the
// provider as libfabric's core knows it, and its settings.
//
// May use: api/include.
#pragma once

#include <rdma/providers/fi_prov.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "weft/domain.h"

namespace weft::fi {

fi_provider* Provider();

// The FI_WEFT_* variables.
struct ProviderSettings {
  // Throws if one is out of range.
  static ProviderSettings Read();

  AttachOptions attach;
  std::optional<uint16_t> gateway_port;
  std::chrono::milliseconds resolve_timeout{};
  size_t tx_size = 0;
  size_t rx_size = 0;
  bool yield = true;
};

// Attaches to the domain "F/D", or to that of the settings if `name` is null. It throws on failure.
weft::Domain Attach(const char* name, bool thread_safe, Progress progress);

}  // namespace weft::fi
