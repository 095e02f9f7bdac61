#include "tests/support/efa_model/node.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

namespace weft::efa_model {
namespace {

// The device thread leaves this long for a polling caller to do the work, and to get the lock.
constexpr std::chrono::microseconds kShortestSleep{50};
constexpr std::chrono::milliseconds kCounterFileLag{100};

template <size_t Size>
void CopyName(const std::string& name, char (&field)[Size]) {
  if (name.size() >= Size) Abort(name + " is too long: choose a shorter directory");
  name.copy(field, Size);
}

}  // namespace

std::optional<MemoryRange> Resolve(const ProcessState& process, uint32_t pd, const ibv_sge& range,
                                   uint32_t access) {
  const MrState& mr = process.mrs[range.lkey % kMaxMrs];
  if (range.lkey == 0 || mr.lkey != range.lkey) return std::nullopt;
  const uint64_t offset = range.addr - mr.iova;
  const uint64_t length = mr.length;
  const MemoryRange found{mr.address + offset, mr.region};
  const bool allowed = mr.pd == pd && (mr.access & access) == access && offset <= length &&
                       range.length <= length - offset;
  if (!allowed || mr.lkey != range.lkey) return std::nullopt;
  return found;
}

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
  for (uint32_t i = 0; i < profile_.other_devices; ++i) AddDevice(i, false);
  for (uint32_t i = 0; i < profile_.devices; ++i) AddDevice(i, true);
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

void Node::AddDevice(uint32_t index, bool efa) {
  const std::string uverbs = "uverbs" + std::to_string(devices_.size());
  Device& device = devices_.emplace_back();
  device.node = this;
  device.efa = efa;
  device.number = profile_.host * kDevicesPerHost + index;
  device.node_type = efa ? IBV_NODE_UNSPECIFIED : IBV_NODE_CA;
  device.transport_type = efa ? IBV_TRANSPORT_UNSPECIFIED : IBV_TRANSPORT_IB;
  const std::string name = efa ? DeviceName(device.number) : "mlx5_" + std::to_string(index);
  CopyName(name, device.name);
  CopyName(uverbs, device.dev_name);
  CopyName(profile_.directory + "/" + uverbs, device.dev_path);
  CopyName(efa ? SysfsPath(network_, device.number) : profile_.directory + "/" + name,
           device.ibdev_path);
  if (!efa) return;
  DeviceState& state = network_.device(device.number);
  if (!state.present) CreateSysfs(network_, device.number);
  state.zone = profile_.zone;
  state.part_id = profile_.part_id;
  state.present = true;
}

void Node::Count(uint32_t device, Counter counter, uint64_t amount) {
  network_.device(device).counters[counter] += amount;
  if (stale_counter_files_.empty()) {
    write_counters_at_ = Clock::now() + kCounterFileLag;
    WakeBy(write_counters_at_);
  }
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

void Node::Add(Qp& qp) {
  qps_.insert(&qp);
  if (std::exchange(thread_started_, true)) return;
  // The program does not know of this thread, so none of its signals may land there.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread([this] { RunDeviceThread(); }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void Node::WakeBy(Clock::time_point time) {
  if (time + 2 * kShortestSleep >= wakes_at_) return;
  wakes_at_ = Clock::time_point::min();
  RingDoorbell(process());
}

void Node::RunDeviceThread() {
  pthread_setname_np(pthread_self(), "efa-model");
  CounterFiles files(network_);
  for (;;) {
    const uint32_t doorbell = process().doorbell;
    auto lock = Lock();
    wakes_at_ = Clock::time_point::min();
    wire_.Advance();
    for (Qp* qp : qps_) qp->Service();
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
    wakes_at_ = std::max(std::min(wire_.NextDue(), write_counters_at_), now + kShortestSleep);
    std::optional<std::chrono::nanoseconds> timeout;
    if (wakes_at_ != Clock::time_point::max()) timeout = wakes_at_ - now;
    lock.unlock();
    AwaitDoorbell(process(), doorbell, timeout);
  }
}

}  // namespace weft::efa_model
