#include <gtest/gtest.h>

#include "service/security/access_list.h"
#include "service/security/allow_list.h"

namespace weft::security {
namespace {

AllowList ListOf(const std::vector<std::string>& entries) {
  AllowList list;
  for (const std::string& entry : entries) EXPECT_TRUE(list.Add(entry).ok()) << entry;
  return list;
}

bool Allows(const std::string& entry, const char* address) {
  const std::optional<IpPort> parsed = IpPort::Parse(address);
  EXPECT_TRUE(parsed.has_value()) << address;
  return parsed.has_value() && ListOf({entry}).Allows(*parsed);
}

TEST(AllowListTest, NetworksEndAtTheirPrefixPortAndFamily) {
  EXPECT_TRUE(Allows("10.0.16.0/20", "10.0.31.255:1"));
  EXPECT_FALSE(Allows("10.0.16.0/20", "10.0.32.0:1"));
  EXPECT_FALSE(Allows("10.0.16.0/20", "10.0.15.255:1"));
  EXPECT_TRUE(Allows("10.0.0.5:7470", "[::ffff:10.0.0.5]:7470"));
  EXPECT_FALSE(Allows("10.0.0.5:7470", "10.0.0.5:7471"));
  EXPECT_TRUE(Allows("[fd00::/8]:7470", "[fdff::1]:7470"));
  EXPECT_FALSE(Allows("fd00::/8", "[fe00::1]:7470"));
  EXPECT_TRUE(Allows("::1", "[::1]:7470"));
  EXPECT_FALSE(Allows("::/0", "10.0.0.5:7470"));
  EXPECT_FALSE(Allows("0.0.0.0/0", "[fd00::1]:7470"));
  EXPECT_TRUE(Allows("any", "[fd00::1]:7470"));
}

TEST(AllowListTest, NamesMatchWholeLabels) {
  const AllowList list = ListOf({"10.0.0.0/8", "*.weft.svc", "Node-1"});
  for (const char* name : {"a.weft.svc", "A.b.WEFT.svc.", "node-1"}) {
    EXPECT_TRUE(list.MayLookUp(name)) << name;
  }
  for (const char* name : {"weft.svc", "aweft.svc", "a.weft.svc.example", "node-10"}) {
    EXPECT_FALSE(list.MayLookUp(name)) << name;
  }
  EXPECT_TRUE(ListOf({"10.0.0.0/8"}).MayLookUp("anything"));
  EXPECT_FALSE(AllowList().MayLookUp("anything"));
}

TEST(AllowListTest, MalformedEntriesAreRefused) {
  for (const char* entry : {"", "*", "10.0.0", "10.*", "10.0.0.0/33", "10.0.0.0/", "10.0.0.1/8",
                            "10.0.0.1:", "10.0.0.1:70000", "node:7470", "a b", "fd00::/129"}) {
    AllowList list;
    EXPECT_FALSE(list.Add(entry).ok()) << entry;
    EXPECT_TRUE(list.entries().empty());
  }
}

TEST(UserTest, AnOwnerHasOneFabricAndNoNameThatOnlyBeginsAlike) {
  const User owner{"o", Role::kOwner, "ml"};
  EXPECT_TRUE(owner.May(Right::kUse, "fabrics/ml/domains/d"));
  EXPECT_FALSE(owner.May(Right::kAdminister, "fabrics/ml"));
  for (const char* name : {"", "ml", "fabrics/", "fabrics/-", "fabrics/ml2", "/fabrics/ml"}) {
    EXPECT_FALSE(owner.May(Right::kUse, name)) << name;
  }
  EXPECT_FALSE(owner.May(Right::kView, "fabrics/m"));
  EXPECT_EQ(owner.Narrow("fabrics/-/domains/-"), "fabrics/ml/domains/-");
}

}  // namespace
}  // namespace weft::security
