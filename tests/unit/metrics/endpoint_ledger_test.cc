// The orders of a scrape and a close that a system test meets only by chance.
#include "service/metrics/endpoint_ledger.h"

#include <gtest/gtest.h>

#include "dataplane/formats/uplink_layout.h"

namespace weft::metrics {
namespace {

constexpr size_t kBytesSent = Counts::Bytes(0, 0);

EndpointInfo EndpointThatSent(uint64_t bytes, bool ephemeral) {
  const UniqueFd memory = CreateSealedMemory("test", UplinkLayout::kFileBytes).OrThrow();
  Mapping uplink = Mapping::Map(memory.get(), UplinkLayout::kFileBytes).OrThrow();
  UplinkLayout(uplink).counters().traffic[0][0].bytes.Set(bytes);
  return {.name = {"f", "d", "e"},
          .id = 1,
          .ephemeral = ephemeral,
          .uplink = std::make_shared<const Mapping>(std::move(uplink))};
}

std::vector<DomainUsage> TheDomain() { return {{.fabric = "f", .domain = "d"}}; }

TEST(EndpointLedgerTest, AnEndpointThatClosesAfterItWasListedCountsOnce) {
  EndpointLedger ledger;
  const std::vector<EndpointInfo> listed = {EndpointThatSent(40, /*ephemeral=*/true)};
  ledger.BeginScrape();
  ledger.OnClosed(listed[0]);
  const EndpointLedger::Snapshot snapshot = ledger.FinishScrape(listed, {}, TheDomain());
  EXPECT_TRUE(snapshot.endpoints.empty());
  EXPECT_EQ(snapshot.domains.at({"f", "d"})[kBytesSent], 40U);
}

TEST(EndpointLedgerTest, WhatIsMadeAndUsedAfterTheListsIsKept) {
  EndpointLedger ledger;
  const EndpointInfo endpoint = EndpointThatSent(40, /*ephemeral=*/false);
  ledger.BeginScrape();
  ledger.OnClosed(endpoint);
  EXPECT_TRUE(ledger.FinishScrape({}, {}, {}).domains.empty());

  ledger.BeginScrape();
  const EndpointLedger::Snapshot snapshot = ledger.FinishScrape({}, {endpoint.name}, TheDomain());
  ASSERT_EQ(snapshot.endpoints.size(), 1U);
  EXPECT_EQ(snapshot.endpoints[0].counts[kBytesSent], 40U);
  EXPECT_EQ(snapshot.domains.at({"f", "d"})[kBytesSent], 40U);
}

TEST(EndpointLedgerTest, ADomainThatIsMadeAgainStartsFromZero) {
  EndpointLedger ledger;
  ledger.OnClosed(EndpointThatSent(40, /*ephemeral=*/true));
  ledger.BeginScrape();
  ledger.FinishScrape({}, {}, {});
  ledger.BeginScrape();
  EXPECT_EQ(ledger.FinishScrape({}, {}, TheDomain()).domains.at({"f", "d"})[kBytesSent], 0U);
}

}  // namespace
}  // namespace weft::metrics
