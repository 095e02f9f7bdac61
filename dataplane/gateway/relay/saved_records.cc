#include "dataplane/gateway/relay/saved_records.h"

#include <utility>

#include "dataplane/base/check.h"
#include "dataplane/gateway/node/saved_state.h"

namespace weft::gateway {
namespace {

constexpr SavedStateHeader kSavedRecordsHeader{.magic = 0x4f424657 /* "WFBO" */, .version = 2};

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

}  // namespace

std::string EncodeSavedRecords(std::span<const SavedRecords> channels) {
  if (channels.empty()) return {};
  std::string out;
  for (const SavedRecords& each : channels) {
    AppendBytes(out,
                AsBytes(Entry{.fabric = each.fabric,
                              .source = each.source,
                              .gateway = each.gateway,
                              .receiver = each.receiver,
                              .first = each.records.first,
                              .whole = each.whole,
                              .domain_bytes = static_cast<uint32_t>(each.domain.size()),
                              .record_bytes = static_cast<uint32_t>(each.records.bytes.size())}));
    out += each.domain;
    AppendBytes(out, each.records.bytes);
  }
  return kSavedRecordsHeader.Frame(std::move(out));
}

Result<std::vector<SavedRecords>> DecodeSavedRecords(std::string_view saved) {
  WEFT_ASSIGN_OR_RETURN(ConstBytes bytes, kSavedRecordsHeader.Open(saved));
  std::vector<SavedRecords> channels;
  while (!bytes.empty()) {
    Entry entry;
    if (!Take(bytes, entry) || !RangeFits(entry.domain_bytes, entry.record_bytes, bytes.size())) {
      return SavedStateIsDamaged();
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
    if (!channels.back().records.Count()) return SavedStateIsDamaged();
    bytes = bytes.subspan(entry.domain_bytes).subspan(entry.record_bytes);
  }
  return channels;
}

}  // namespace weft::gateway
