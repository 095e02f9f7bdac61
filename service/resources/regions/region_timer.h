// Ends the states that a region would otherwise keep for ever, since those who should end them
// died.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "absl/status/statusor.h"

namespace weft::resources {

class Catalog;

class RegionTimer {
 public:
  static absl::StatusOr<std::unique_ptr<RegionTimer>> Start(Catalog& catalog);
  ~RegionTimer();

 private:
  RegionTimer() = default;
  // False once it is to stop.
  bool Sleep();

  std::mutex mutex_;
  std::condition_variable stop_requested_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace weft::resources
