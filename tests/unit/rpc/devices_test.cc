#include "service/rpc/devices.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

namespace weft::rpc {
namespace {

namespace fs = std::filesystem;

TEST(DevicesTest, DescribesWhatCanBeRead) {
  std::string directory = testing::TempDir() + "weft-devices-XXXXXX";
  ASSERT_NE(mkdtemp(directory.data()), nullptr);
  const fs::path efa = fs::path(directory) / "efa_0";
  for (const char* folder : {"device", "ports/1", "../bare"}) fs::create_directories(efa / folder);
  fs::create_symlink("../../bus/pci/drivers/efa", efa / "device/driver");
  std::ofstream(efa / "device/numa_node") << "1\n";
  std::ofstream(efa / "ports/1/state") << "4: ACTIVE\n";

  const v1::Device bare = DescribeDevice({.name = "bare", .sysfs_path = directory + "/bare"});
  const v1::Device unused =
      DescribeDevice({.name = "efa_0", .sysfs_path = efa, .unused_reason = "why"});
  fs::remove_all(directory);
  EXPECT_EQ(bare.ShortDebugString(), R"(name: "bare" numa_node: -1 in_use: true)");
  EXPECT_EQ(unused.ShortDebugString(),
            R"(name: "efa_0" driver: "efa" numa_node: 1 ports { number: 1 state: "ACTIVE" })"
            R"( unused_reason: "why")");
}

}  // namespace
}  // namespace weft::rpc
