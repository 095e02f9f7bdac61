#include "service/rpc/devices.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

namespace weft::rpc {
namespace {

namespace fs = std::filesystem;

TEST(DevicesTest, ListsWhatCanBeReadAndNoneWithoutTheDirectory) {
  std::string directory = testing::TempDir() + "weft-devices-XXXXXX";
  ASSERT_NE(mkdtemp(directory.data()), nullptr);
  const fs::path efa = fs::path(directory) / "efa_0";
  for (const char* folder : {"device", "ports/1", "../bare"}) fs::create_directories(efa / folder);
  fs::create_symlink("../../bus/pci/drivers/efa", efa / "device/driver");
  std::ofstream(efa / "device/numa_node") << "1\n";
  std::ofstream(efa / "ports/1/state") << "4: ACTIVE\n";

  const std::vector<v1::Device> devices = ListDevices(directory);
  fs::remove_all(directory);
  ASSERT_EQ(devices.size(), 2U);
  EXPECT_EQ(devices[0].ShortDebugString(), R"(name: "bare" numa_node: -1)");
  EXPECT_EQ(devices[1].ShortDebugString(),
            R"(name: "efa_0" driver: "efa" numa_node: 1 ports { number: 1 state: "ACTIVE" })");
  EXPECT_TRUE(ListDevices(directory).empty());
}

}  // namespace
}  // namespace weft::rpc
