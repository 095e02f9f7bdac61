#include "service/bench/plan.h"

#include <cmath>
#include <vector>

#include "dataplane/base/check.h"
#include "dataplane/base/random.h"
#include "service/resources/model/conversions.h"
#include "service/resources/model/errors.h"
#include "service/text/quantity.h"

namespace weft::bench {
namespace {

using resources::BadField;
using std::chrono::seconds;
using text::FormatDuration;

constexpr uint64_t kDefaultSizes[] = {8, 4 * kKiB, 64 * kKiB, kMiB};
constexpr Duration kDefaultDuration = seconds(1);
constexpr Duration kShortestDuration = std::chrono::milliseconds(10);
constexpr Duration kLongestMeasuring = seconds(300);

// The limit leaves time for starting, verifying and warming up.
constexpr Duration TimeLimitFor(Duration measuring) { return measuring * 3 / 2 + seconds(30); }

absl::Status CheckSize(std::string_view field, uint64_t size) {
  if (size >= 1 && size <= kMaxMessageBytes) return absl::OkStatus();
  return BadField(field, "a message has 1 byte to ", text::FormatSize(kMaxMessageBytes), ", not ",
                  text::FormatSize(size));
}

absl::StatusOr<Duration> ReadDuration(std::string_view field,
                                      const google::protobuf::Duration& given, Duration most) {
  // The seconds are checked first, since too many would overflow as nanoseconds.
  if (given.seconds() >= 0 && given.seconds() <= most / seconds(1)) {
    const Duration duration = seconds(given.seconds()) + Duration(given.nanos());
    if (duration >= kShortestDuration && duration <= most) return duration;
  }
  return BadField(field, "use ", FormatDuration(kShortestDuration), " to ", FormatDuration(most));
}

uint64_t PerSecond(double amount, Duration time) {
  return std::llround(amount / std::chrono::duration<double>(time).count());
}

}  // namespace

absl::StatusOr<Task> PlanBenchmark(const v1::RunBenchmarkRequest& request) {
  std::vector<uint64_t> sizes(request.sizes_bytes().begin(), request.sizes_bytes().end());
  if (sizes.empty()) sizes.assign(std::begin(kDefaultSizes), std::end(kDefaultSizes));
  if (sizes.size() > kMaxSizes) {
    return BadField("sizes_bytes", "there are ", sizes.size(), ": use at most ", kMaxSizes);
  }
  for (const uint64_t size : sizes) WEFT_RETURN_IF_ERROR(CheckSize("sizes_bytes", size));

  Task task{.greeting_tag = RandomId(),
            .largest_size = std::ranges::max(sizes),
            .use_regions = request.use_regions(),
            .leads = true,
            .duration = kDefaultDuration};
  std::ranges::copy(sizes, task.sizes.begin());
  if (request.has_duration()) {
    WEFT_ASSIGN_OR_RETURN(task.duration,
                          ReadDuration("duration", request.duration(), kLongestMeasuring / 2));
  }
  const Duration measuring = task.duration * 2 * std::ssize(sizes);
  if (measuring > kLongestMeasuring) {
    return BadField("duration", "two measurements of each size would take ",
                    FormatDuration(measuring), ", and the limit is ",
                    FormatDuration(kLongestMeasuring), ": shorten it, or use fewer sizes");
  }
  task.time_limit = TimeLimitFor(measuring);
  return task;
}

v1::HostBenchmarkRequest AskToFollow(const std::string& fabric, const Task& leader_task,
                                     const Address& leader) {
  v1::HostBenchmarkRequest request;
  request.set_fabric(fabric);
  request.set_version(kVersion);
  request.set_leader_address(leader.bytes.data(), leader.bytes.size());
  request.set_greeting_tag(leader_task.greeting_tag);
  request.set_largest_size_bytes(leader_task.largest_size);
  request.set_use_regions(leader_task.use_regions);
  *request.mutable_time_limit() = resources::ToProto(leader_task.time_limit);
  return request;
}

absl::StatusOr<Task> PlanFollowing(const v1::HostBenchmarkRequest& request) {
  if (request.version() != kVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("it runs benchmarks of version ", kVersion, " and the caller of version ",
                     request.version(), "; upgrade the older gateway"));
  }
  const std::optional<Address> leader = FromPacket<Address>(request.leader_address());
  if (!leader) return BadField("leader_address", "an address has ", Address::kSize, " bytes");
  WEFT_RETURN_IF_ERROR(CheckSize("largest_size_bytes", request.largest_size_bytes()));
  WEFT_ASSIGN_OR_RETURN(const Duration time_limit, ReadDuration("time_limit", request.time_limit(),
                                                                TimeLimitFor(kLongestMeasuring)));
  return Task{.time_limit = time_limit,
              .greeting_tag = request.greeting_tag(),
              .largest_size = request.largest_size_bytes(),
              .use_regions = request.use_regions(),
              .leader = *leader};
}

v1::BenchmarkResult ToResult(const Figures& figures) {
  v1::BenchmarkResult result;
  result.set_size_bytes(figures.size);
  result.set_transport(std::string(TransportName(figures.transport)));
  result.set_verified_messages(figures.verified);

  const auto one_way = [](Duration round_trip) { return round_trip.count() / 2; };
  v1::BenchmarkResult::Latency& latency = *result.mutable_latency();
  latency.set_round_trips(figures.round_trips);
  latency.set_min_nanoseconds(one_way(figures.min));
  latency.set_mean_nanoseconds(one_way(figures.mean));
  latency.set_p50_nanoseconds(one_way(figures.p50));
  latency.set_p90_nanoseconds(one_way(figures.p90));
  latency.set_p99_nanoseconds(one_way(figures.p99));
  latency.set_p999_nanoseconds(one_way(figures.p999));
  latency.set_max_nanoseconds(one_way(figures.max));

  const auto messages = static_cast<double>(figures.streamed);
  v1::BenchmarkResult::Stream& stream = *result.mutable_stream();
  stream.set_messages(figures.streamed);
  stream.set_messages_per_second(PerSecond(messages, figures.stream_time));
  stream.set_bytes_per_second(
      PerSecond(messages * static_cast<double>(figures.size), figures.stream_time));
  return result;
}

}  // namespace weft::bench
