#include "service/bench/site.h"

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "dataplane/base/waiting.h"
#include "service/resources/provisioning/provisioner.h"

namespace weft::bench {
namespace {

using resources::HexId;

// This is long enough for a benchmark that was just cancelled to clear away.
constexpr Duration kWaitForTurn = std::chrono::seconds(1);

}  // namespace

absl::StatusOr<std::unique_ptr<Site>> Site::Open(Facilities& facilities,
                                                 const std::string& fabric) {
  for (const Instant deadline = Now() + kWaitForTurn; facilities.taken.exchange(true);) {
    if (Now() >= deadline) {
      return absl::ResourceExhaustedError(
          "another benchmark is running, and a gateway takes one at a time: try again later");
    }
    SleepFor(kCheckInterval);
  }
  std::unique_ptr<Site> site(new Site(facilities));
  site->token_ = HexId(RandomId()) + HexId(RandomId());
  v1::Domain wanted;
  wanted.set_token(site->token_);
  (*wanted.mutable_labels())["weft/temporary"] = "benchmark";
  const std::string name = resources::DomainName(fabric, "bench-" + HexId(RandomId()));
  WEFT_RETURN_IF_ERROR(facilities.provisioner.CreateTemporaryDomain(name, wanted));
  site->domain_ = name;
  return site;
}

Site::~Site() {
  if (!domain_.empty()) {
    // The domain is not stored, so this fails only if somebody has deleted it already.
    facilities_.provisioner
        .Delete({.kind = resources::Kind::kDomain, .name = domain_, .force = true})
        .IgnoreError();
  }
  facilities_.taken = false;
}

absl::StatusOr<std::unique_ptr<EndProcess>> Site::Start(Task task) const {
  const ShortName ids = resources::Shorten(domain_);
  task.domain = decltype(task.domain)(ids.fabric + "/" + ids.domain);
  task.token = decltype(task.token)(token_);
  return EndProcess::Start(facilities_.program, facilities_.attach_socket, task);
}

absl::Status Site::RunFollower(const Task& task, const KeepGoing& keep_going) const {
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<EndProcess> follower, Start(task));
  return follower->Expect(EndReport::Kind::kEnd, keep_going).status();
}

}  // namespace weft::bench
