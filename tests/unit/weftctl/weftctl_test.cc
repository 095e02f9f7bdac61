#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "service/manifest/manifest.h"
#include "service/weftctl/formats.h"
#include "service/weftctl/top.h"

namespace weft::ctl {
namespace {

using testing::HasSubstr;

absl::StatusOr<std::vector<Declaration>> Read(const std::string& content) {
  return ReadManifest(text::ParseYaml(content, "m").value(), "m");
}

TEST(NameTest, TakesShortAndFullForms) {
  EXPECT_EQ(ParseName(RegionKind(), "f/d/r")->Full(), "fabrics/f/domains/d/regions/r");
  EXPECT_EQ(ParseName(RegionKind(), "fabrics/f/domains/d/regions/r")->Short(), "f/d/r");
  EXPECT_EQ(ParseName(DomainKind(), "fabrics/x")->Full(), "fabrics/fabrics/domains/x");
  EXPECT_EQ(ParsePattern(RegionKind(), "fabrics/f")->Short(), "f/-/-");
  EXPECT_EQ(ParsePattern(RegionKind(), "-/d")->Parent().Full(), "fabrics/-/domains/d");
  EXPECT_EQ(ParseRegionArgument("[::1]:7/f/d/r")->gateway, "[::1]:7");
}

TEST(NameTest, RefusesTheRest) {
  for (const char* name : {"", "f/d", "f//r", "f/d/r/", "f/d/-", "f/../r", "f/d/a b",
                           "fabrics/f/domains/d/endpoints/e"}) {
    EXPECT_FALSE(ParseName(RegionKind(), name).ok()) << name;
  }
  EXPECT_TRUE(ParseName(FabricKind(), std::string(63, 'a')).ok());
  EXPECT_FALSE(ParseName(FabricKind(), std::string(64, 'a')).ok());
  EXPECT_THAT(std::string(ParseRegionArgument("node/f/d/r").status().message()),
              HasSubstr("add a port"));
}

TEST(SettingTest, EachNamesAFieldThatTextCanSet) {
  const std::map<std::string, std::string> samples = {
      {"", "true"},    {"N", "7"},       {"SIZE", "1Ki"}, {"DURATION", "2m"}, {"ACCESS", "read"},
      {"LIST", "rma"}, {"FILE", "text"}, {"IDS", "0,7"},  {"on|off", "on"},   {"RATE", "8Gbit/s"}};
  for (const ResourceKind* kind : AllKinds()) {
    for (const Setting& setting : kind->settings) {
      const MessagePtr message = NewMessage(kind->type);
      EXPECT_TRUE(SetPathFromText(*message, setting.path, samples.at(setting.value_name)).ok());
      EXPECT_GT(message->ByteSizeLong(), 0U) << setting.path;
    }
  }
}

TEST(ManifestTest, PutsParentsFirst) {
  const auto declarations =
      Read(
          "- {kind: region, name: f/d/r, sizeBytes: '12', fabricAccess: ACCESS_READ}\n"
          "- {kind: Domain, name: f/d}\n---\n{kind: Fabric, name: f}")
          .value();
  ASSERT_EQ(declarations.size(), 3U);
  EXPECT_EQ(declarations[0].place, "m:4");
  EXPECT_EQ(declarations[1].name.Described(), "domain f/d");
  EXPECT_EQ(declarations[2].resource->ShortDebugString(),
            "size_bytes: 12 fabric_access: ACCESS_READ");
}

TEST(ManifestTest, ErrorsNameTheLineAndTheFix) {
  const std::string region = "kind: Region\nname: f/d/r\n";
  const std::map<std::string, std::string> cases = {
      {"# nothing", "m:1: the manifest is empty"},
      {"hello", "m:1: expected a resource"},
      {"name: f", "m:1: this resource needs a kind"},
      {"name: f\nknd: Fabric", R"(m:2: unknown key "knd": did you mean "kind"?)"},
      {"kind: Fabrik", R"(m:1: unknown kind "Fabrik": did you mean "fabric"?)"},
      {"kind: Transfer", "m:1: transfers are not provisioned"},
      {"kind: Domain", "m:1: this domain needs a name, as F/D"},
      {"kind: Domain\nname: f/d\nquota:\n  max_endpoint: 1",
       R"(m:4: unknown key "max_endpoint": did you mean "max_endpoints"?)"},
      {"kind: Domain\nname: f/d\nquota: 5", "m:3: quota takes a map"},
      {"kind: Endpoint\nname: f/d/e\ncapabilities:\n- rma\n- taged",
       "m:5: capabilities: unknown value"},
      {"kind: Endpoint\nname: f/d/e\nsend_queue_size: 4294967296", "m:3: send_queue_size: "},
      {region, "m:1: region f/d/r needs a size"},
      {region + "size: [1]", "m:3: size takes a plain value"},
      {region + "size: 1\nsize_bytes: 2", "m:4: size_bytes repeats size on line 3"},
      {region + "size: 1\nretain: maybe", "m:4: retain: \"maybe\" is neither"},
      {region + "size: 1\nlabels:\n  a: {b: c}", "m:5: the label \"a\" takes text"},
      // Found by the fuzzer: escaped, this key is longer than YAML allows.
      {region + "size: 1\nlabels: {t" + std::string(195, '\x05') + ": v}",
       "m:4: a label's key has 196 bytes"},
      {region + "size: 1\n---\n" + region + "size: 1",
       "m:5: region f/d/r is also declared on line 1"}};
  for (const auto& [content, error] : cases) {
    EXPECT_THAT(std::string(Read(content).status().message()), HasSubstr(error));
  }
}

TEST(DocumentTest, AwkwardTextIsHarmlessAndReadsBack) {
  v1::Region region;
  region.set_name("fabrics/f/domains/d/regions/r");
  region.set_size_bytes((1ULL << 53) + 1);
  const std::vector<std::string> values = {"",          "null", "no",        "007",
                                           "a: b #c",   "\"\\", "\x1b[2J\n", "\xc2\x9b\xe2\x80\xa8",
                                           "caf\u00e9", " x "};
  for (size_t i = 0; i < values.size(); ++i)
    (*region.mutable_labels())[std::to_string(i)] = values[i];
  const std::string expected = region.DebugString();
  for (const Format format : {Format::kJson, Format::kYaml}) {
    const std::string printed =
        FormatDocument(ResourceTree(RegionKind(), region, Style::kData), format);
    EXPECT_EQ(printed.find_first_of("\x1b\x9b"), std::string::npos);
    const auto declarations = Read(printed).value();
    SetString(*declarations[0].resource, "name", declarations[0].name.Full());
    EXPECT_EQ(declarations[0].resource->DebugString(), expected) << printed;
  }
}

TEST(DocumentTest, TablesAlignAndEscape) {
  const std::vector<Tree> rows = {MapOf({StringEntry("a", "long\n"), LiteralEntry("b", "1")}),
                                  MapOf({LiteralEntry("b", "2")})};
  EXPECT_EQ(FormatTable({{"A", "a"}, {"B", "b"}}, rows), "A       B\nlong\\n  1\n-       2\n");
}

TEST(TopTest, RatesFollowReopenedEndpointsAndSortByTraffic) {
  Sample before;
  Sample now{.time = before.time + std::chrono::seconds(2)};
  const auto add = [](Sample& sample, const std::string& name, int generation, int bytes) {
    sample.endpoints[name].set_generation(generation);
    auto& traffic = *sample.endpoints[name].add_traffic();
    traffic.set_operation("send");
    traffic.set_bytes(bytes);
  };
  add(before, "steady", 1, 1000);
  add(now, "steady", 1, 1600);
  add(before, "reopened", 1, 1000);
  add(now, "reopened", 2, 1200);
  add(before, "backwards", 1, 1000);
  add(now, "backwards", 1, 10);
  add(before, "closed", 1, 1000);
  add(now, "new", 1, 50);
  std::string rates;
  for (const Tree& row : RatesBetween(before, now, Style::kData)) {
    rates += TextAt(row, "name") + "=" + TextAt(row, "send_bytes_per_second") + " ";
  }
  EXPECT_EQ(rates, "reopened=600 steady=300 new=25 backwards=0 ");
}

TEST(TopTest, EveryOperationShowsAloneInDataAndInOneColumnOfTheTable) {
  const Sample before;
  Sample now{.time = before.time + std::chrono::seconds(1)};
  for (const auto& [operation, bytes] :
       {std::pair("atomic", 1), std::pair("fetch_atomic", 2), std::pair("remote_read", 10),
        std::pair("remote_fetch_atomic", 20)}) {
    auto& traffic = *now.endpoints["fabrics/f/domains/d/endpoints/e"].add_traffic();
    traffic.set_operation(operation);
    traffic.set_bytes(bytes);
  }
  EXPECT_EQ(
      TextAt(RatesBetween(before, now, Style::kData).at(0), "remote_fetch_atomic_bytes_per_second"),
      "20");
  const Tree row = RatesBetween(before, now, Style::kRounded).at(0);
  EXPECT_EQ(TextAt(row, "all_atomic_bytes_per_second"), "3 B");
  EXPECT_EQ(TextAt(row, "all_remote_bytes_per_second"), "30 B");
}

}  // namespace
}  // namespace weft::ctl
