// Several hosts of the EFA model in one process.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <string>
#include <thread>

#include "dataplane/base/clock.h"
#include "dataplane/link/rdma/rdma_fabric.h"
#include "tests/support/efa_model/as_host.h"
#include "tests/support/efa_model/control.h"
#include "tests/support/seed.h"

namespace weft::testing {

using EfaProfile = efa_model::Settings;

inline constexpr Duration kPatience = std::chrono::seconds(30);

class EfaTest : public ::testing::Test {
 protected:
  // Runs after the members of derived fixtures are gone, so the devices must hold nothing.
  ~EfaTest() override {
    AwaitRdmaCleanup();
    for (uint32_t host = 0; host < hosts_; ++host) {
      for (const char* gauge : {"pds", "cqs", "qps", "ahs", "mrs"}) {
        EXPECT_EQ(Count(host, 0, gauge), 0) << gauge << " of host " << host;
      }
    }
  }

  // Hosts are numbered in the order made.
  Discovery Discover(EfaProfile profile) {
    profile.insert({{"DIR", directory_},
                    {"HOST", std::to_string(hosts_++)},
                    {"SEED", std::to_string(seed_)},
                    {"TIMEOUT_MS", "20"}});
    const efa_model::AsHost as_host(profile);
    return DiscoverRdmaDevices();
  }

  uint64_t Count(uint32_t host, uint32_t device, const std::string& name) const {
    return control_.Counters({host, device}).at(name);
  }

  // Throws, and so fails the test, if `done` stays false.
  static void RunUntil(const std::function<void()>& step, const std::function<bool()>& done) {
    for (const Instant limit = Now() + kPatience; !done(); std::this_thread::yield()) {
      if (Now() > limit) throw std::runtime_error("the condition never came true");
      step();
    }
  }

  const uint64_t seed_ = Seed();
  const std::string directory_ = NewDirectory();
  efa_model::Control control_{directory_};

 private:
  // The model's threads write there until the process ends.
  static std::string NewDirectory() {
    static const std::string& root = *new std::string([] {
      std::string path = std::filesystem::temp_directory_path() / "weft-rdma-XXXXXX";
      return std::string(mkdtemp(path.data()));
    }());
    static int count = 0;
    if (count == 0) {
      std::atexit([] {
        std::error_code ignored;
        std::filesystem::remove_all(root, ignored);
      });
    }
    std::string path = root + "/" + std::to_string(count++);
    std::filesystem::create_directory(path);
    return path;
  }

  uint32_t hosts_ = 0;
};

inline std::string MessageOf(const Status& status) { return std::string(status.message()); }

}  // namespace weft::testing
