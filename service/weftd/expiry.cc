#include "service/weftd/expiry.h"

#include <pthread.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "service/resources/model/names.h"
#include "service/resources/provisioning/storage.h"
#include "service/security/audit_log.h"

namespace weft::weftd {

using namespace std::chrono_literals;

std::jthread StartExpiry(ResourceManager& resources, Duration grace, security::AuditLog& audit) {
  using std::chrono::milliseconds;
  const auto whole = std::chrono::ceil<milliseconds>(grace);
  const auto period = std::clamp<milliseconds>(whole / 20, 100ms, 10s);
  Storage storage(resources);
  // A file may have been set aside just before a period ends, and is charged for all of it.
  storage.SetGrace(whole + period);
  return std::jthread([storage, period, &audit](const std::stop_token& stop) mutable {
    pthread_setname_np(pthread_self(), "weft-expiry");
    std::mutex unshared;
    std::unique_lock lock(unshared);
    std::condition_variable_any sleeper;
    while (!sleeper.wait_for(lock, stop, period, [&] { return stop.stop_requested(); })) {
      for (const v1::SetAside& file : storage.Expire(period)) {
        spdlog::info("deleted the bytes of {}, whose grace period is over",
                     resources::Describe(file.region().name()));
        audit.Write({.user = "manifests",
                     .role = "reconciler",
                     .method = "PurgeSetAside",
                     .resource = file.region().name(),
                     .detail = file.id() + " expired"});
      }
    }
  });
}

}  // namespace weft::weftd
