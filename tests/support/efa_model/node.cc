#include "tests/support/efa_model/node.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>
#include <utility>

namespace weft::efa_model {
namespace {

// Nothing tells the device thread that a doorbell was rung, so it looks: often while there is
// traffic, and then after a part of the time for which all has been quiet.
constexpr std::chrono::microseconds kShortestNap{25};
constexpr std::chrono::microseconds kLongestNap{1000};
constexpr int kNapsPerQuietTime = 8;
constexpr std::chrono::milliseconds kCounterFileLag{100};

}  // namespace

Node& Node::For(const Profile& profile) {
  static std::mutex mutex;
  // Never destroyed: device threads run until the process ends.
  static auto& nodes = *new std::map<std::pair<std::string, uint64_t>, Node*>();
  const std::lock_guard lock(mutex);
  Node*& node = nodes[{profile.directory, profile.host}];
  if (node == nullptr) node = new Node(profile);
  return *node;
}

Node::Node(Profile profile)
    : profile_(std::move(profile)),
      network_(profile_.directory),
      random_(profile_.seed * kMaxHosts + profile_.host),
      wire_(*this) {
  // Under Yama, peers could otherwise not read this process's memory. Fails without Yama.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  JoinNetwork();
  CreateSysfs(profile_);
  const uint32_t first = profile_.host * kDevicesPerHost;
  for (uint32_t i = 0; i < profile_.other_devices; ++i) devices_.emplace_back(*this, first, false);
  for (uint32_t i = 0; i < profile_.devices; ++i) {
    DeviceState& state = devices_.emplace_back(*this, first + i, true).state();
    state.zone = profile_.zone;
    state.part_id = profile_.part_id;
    state.present = true;
  }
}

void Node::JoinNetwork() {
  const OwnerId id = network_.NewId();
  while (!network_.Claim(process().owner, id)) {
    if (++process_slot_ == kMaxProcesses) Abort("too many processes use " + profile_.directory);
  }
  ProcessState& state = process();
  state.pid = getpid();
  state.host = profile_.host;
  for (auto& device : state.gauges) std::ranges::fill(device, 0);
  for (uint32_t slot = 0; slot < state.mr_slots_used; ++slot) state.mrs[slot].lkey = 0;
  state.mr_slots_used = 0;
}

std::unique_lock<std::mutex> Node::LockForCommand() {
  ++waiting_commands_;
  std::unique_lock lock(mutex_);
  --waiting_commands_;
  if (ServiceQps()) RingDoorbell(process());
  return lock;
}

void Node::Count(uint32_t device, Counter counter, uint64_t amount) {
  network_.device(device).counters[counter] += amount;
  if (stale_counter_files_.empty()) write_counters_at_ = Clock::now() + kCounterFileLag;
  stale_counter_files_.insert(device);
}

uint32_t Node::NewLocalKey() {
  if (free_mr_slots_.empty()) {
    if (process().mr_slots_used == kMaxMrs) return 0;
    free_mr_slots_.push_back(process().mr_slots_used++);
  }
  const uint32_t slot = free_mr_slots_.back();
  free_mr_slots_.pop_back();
  key_generation_ = key_generation_ % (kRemoteKeyBit / kMaxMrs - 1) + 1;
  return key_generation_ * kMaxMrs + slot;
}

void Node::ReleaseLocalKey(uint32_t lkey) {
  process().mrs[lkey % kMaxMrs].lkey = 0;
  free_mr_slots_.push_back(lkey % kMaxMrs);
}

void Node::Add(QueuePair& qp) {
  qps_.push_back(&qp);
  RingDoorbell(process());
  if (std::exchange(thread_started_, true)) return;
  // The program does not know of this thread, so none of its signals may land there.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread([this] { RunDeviceThread(); }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

bool Node::ServiceQps() {
  bool busy = false;
  for (QueuePair* qp : qps_) busy |= qp->Service();
  return busy;
}

void Node::RunDeviceThread() {
  pthread_setname_np(pthread_self(), "efa-model");
  prctl(PR_SET_TIMERSLACK, 1000);
  CounterFiles files(network_);
  for (Clock::time_point last_busy = Clock::now();;) {
    const uint32_t doorbell = process().doorbell;
    while (waiting_commands_ != 0) std::this_thread::yield();
    std::unique_lock lock(mutex_);
    if (ServiceQps() || wire_.NextDue() <= Clock::now()) last_busy = Clock::now();
    wire_.Advance();
    if (Clock::now() >= write_counters_at_) {
      const std::set<uint32_t> stale = std::exchange(stale_counter_files_, {});
      lock.unlock();
      std::set<uint32_t> changed = files.Write(stale);
      lock.lock();
      stale_counter_files_.merge(changed);
      write_counters_at_ =
          stale_counter_files_.empty() ? Clock::time_point::max() : Clock::now() + kCounterFileLag;
    }
    const Clock::time_point now = Clock::now();
    const Clock::time_point due = wire_.NextDue();
    if (due <= now) continue;
    const Clock::duration nap = std::clamp<Clock::duration>(
        std::min((now - last_busy) / kNapsPerQuietTime, due - now), kShortestNap, kLongestNap);
    const bool idle =
        qps_.empty() && due == Clock::time_point::max() && stale_counter_files_.empty();
    lock.unlock();
    AwaitDoorbell(process(), doorbell, idle ? std::nullopt : std::optional(nap));
  }
}

}  // namespace weft::efa_model
