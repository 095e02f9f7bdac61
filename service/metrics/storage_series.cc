#include "service/metrics/storage_series.h"

#include <utility>
#include <vector>

#include "service/resources/provisioning/set_aside.h"

namespace weft::metrics {
namespace {

// Reference: Stored data.
constexpr Metric kFiles = {
    "weft_set_aside_files",
    "Retained files that belong to no region now: unknown, undeclared or damaged.", "reason"};
constexpr Metric kBytes = {"weft_set_aside_bytes",
                           "What the files that are set aside take of the region budget.",
                           "reason"};
constexpr Metric kRecovered = {
    "weft_store_recovered_changes",
    "Acknowledged changes that resources.db lacked at the start, and got back from its mirror."};
constexpr Metric kWentBack = {"weft_store_went_back",
                              "1 if the start found that acknowledged changes are lost for good."};

constexpr std::pair<v1::SetAside::Reason, const char*> kReasons[] = {
    {v1::SetAside::REASON_UNKNOWN, "unknown"},
    {v1::SetAside::REASON_UNDECLARED, "undeclared"},
    {v1::SetAside::REASON_DAMAGED, "damaged"}};

}  // namespace

void AddStorageSeries(const resources::SetAsideRegions& set_aside, Exposition& out) {
  const std::vector<v1::SetAside> all = set_aside.List();
  for (const auto& [reason, word] : kReasons) {
    uint64_t files = 0;
    uint64_t bytes = 0;
    for (const v1::SetAside& file : all) {
      if (file.reason() != reason) continue;
      ++files;
      bytes += file.size_bytes();
    }
    out.Add(kFiles, files, {{"reason", word}});
    out.Add(kBytes, bytes, {{"reason", word}});
  }
  out.Add(kRecovered, set_aside.health().recovered_changes);
  out.Add(kWentBack, set_aside.health().went_back ? 1 : 0);
}

}  // namespace weft::metrics
