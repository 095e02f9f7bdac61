#include "dataplane/gateway/relay/saved_records.h"

#include <xxhash.h>

#include <cstring>

#include "dataplane/base/text.h"

namespace weft::gateway {
namespace {

struct Header {
  static constexpr uint32_t kMagic = 0x4f424657;  // "WFBO"
  static constexpr uint32_t kVersion = 1;

  uint32_t magic = kMagic;
  uint32_t version = kVersion;
  uint64_t checksum = 0;  // It is the XXH3 of all that follows.
};

// The domain's name and the records follow it.
struct Entry {
  FabricId fabric = 0;
  EndpointId source = 0;
  IpPort gateway;
  EndpointId receiver = 0;
  uint32_t first = 0;
  uint32_t whole = 0;
  uint32_t domain_bytes = 0;
  uint32_t record_bytes = 0;
};

void Append(std::string& out, ConstBytes bytes) {
  out.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

}  // namespace

std::string EncodeSavedRecords(std::span<const SavedRecords> channels) {
  if (channels.empty()) return {};
  std::string out(sizeof(Header), '\0');
  for (const SavedRecords& each : channels) {
    Append(out, AsBytes(Entry{.fabric = each.fabric,
                              .source = each.source,
                              .gateway = each.gateway,
                              .receiver = each.receiver,
                              .first = each.records.first,
                              .whole = each.whole,
                              .domain_bytes = static_cast<uint32_t>(each.domain.size()),
                              .record_bytes = static_cast<uint32_t>(each.records.bytes.size())}));
    out += each.domain;
    Append(out, each.records.bytes);
  }
  const Header header{.checksum = XXH3_64bits(&out[sizeof(Header)], out.size() - sizeof(Header))};
  std::memcpy(out.data(), &header, sizeof header);
  return out;
}

Result<std::vector<SavedRecords>> DecodeSavedRecords(std::string_view saved) {
  const Status damaged(ErrorCode::kDataLoss, "it is damaged");
  ConstBytes bytes = std::as_bytes(std::span(saved));
  Header header;
  if (!Take(bytes, header) || header.magic != Header::kMagic) return damaged;
  if (header.version != Header::kVersion) {
    return Status(ErrorCode::kNotSupported, Concat("it has version ", header.version,
                                                   ", and this gateway reads ", Header::kVersion));
  }
  if (header.checksum != XXH3_64bits(bytes.data(), bytes.size())) return damaged;
  std::vector<SavedRecords> channels;
  while (!bytes.empty()) {
    Entry entry;
    if (!Take(bytes, entry) || !RangeFits(entry.domain_bytes, entry.record_bytes, bytes.size())) {
      return damaged;
    }
    const ConstBytes records = bytes.subspan(entry.domain_bytes, entry.record_bytes);
    channels.push_back(
        {.fabric = entry.fabric,
         .domain = {reinterpret_cast<const char*>(bytes.data()), entry.domain_bytes},
         .source = entry.source,
         .gateway = entry.gateway,
         .receiver = entry.receiver,
         .whole = entry.whole != 0,
         .records = {.first = entry.first, .bytes = {records.begin(), records.end()}}});
    if (!channels.back().records.Count()) return damaged;
    bytes = bytes.subspan(entry.domain_bytes).subspan(entry.record_bytes);
  }
  return channels;
}

}  // namespace weft::gateway
