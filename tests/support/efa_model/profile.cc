#include "tests/support/efa_model/profile.h"

#include <sys/resource.h>
#include <unistd.h>

#include <map>
#include <sstream>
#include <string_view>

#include "tests/support/efa_model/shared_state.h"

namespace weft::efa_model {
namespace {

constexpr std::string_view kPrefix = "WEFT_EFA_MODEL_";
constexpr uint64_t kMillion = 1'000'000;

// The model's variables, each of which can be taken once.
class Variables {
 public:
  Variables() {
    for (char** entry = environ; *entry != nullptr; ++entry) {
      std::string_view text = *entry;
      if (!text.starts_with(kPrefix)) continue;
      text.remove_prefix(kPrefix.size());
      values_.emplace(text.substr(0, text.find('=')), text.substr(text.find('=') + 1));
    }
  }

  std::string Text(const std::string& name) {
    auto entry = values_.extract(name);
    return entry ? entry.mapped() : "";
  }

  void Number(const std::string& name, uint64_t most, uint64_t& value) {
    const std::string text = Text(name);
    if (text.empty()) return;
    char* end = nullptr;
    value = std::strtoull(text.c_str(), &end, 0);
    if (*end != '\0' || value > most) Reject(name, "is not a number up to " + std::to_string(most));
  }

  // The index of the word that was chosen.
  size_t Choice(const std::string& name, const std::vector<std::string>& words, size_t usual) {
    const std::string text = Text(name);
    if (text.empty()) return usual;
    std::string all;
    for (size_t i = 0; i < words.size(); ++i) {
      if (words[i] == text) return i;
      all += " " + words[i];
    }
    Reject(name, "must be one of:" + all);
  }

  void Flag(const std::string& name, bool& value,
            const std::vector<std::string>& words = {"0", "1"}) {
    value = Choice(name, words, value ? 1 : 0) == 1;
  }

  bool TakeIf(const std::string& name, const std::string& value) {
    return values_.contains(name) && values_[name] == value && values_.erase(name) == 1;
  }

  void RejectTheRest() const {
    if (!values_.empty()) Reject(values_.begin()->first, "is not a variable of the model");
  }

 private:
  [[noreturn]] static void Reject(const std::string& name, const std::string& why) {
    Abort(std::string(kPrefix) + name + " " + why);
  }

  std::map<std::string, std::string> values_;
};

Profile DefaultsOf(Variables& variables) {
  constexpr uint64_t kCommandMicroseconds = 200;
  const Profile instances[] = {
      {},
      {.part_id = 0xefa0, .read = false, .cq_events = false, .source_gid = false},
      {.devices = 4, .numa_nodes = 2, .part_id = 0xefa0, .source_gid = false},
      {.devices = 32, .numa_nodes = 2, .part_id = 0xefa1, .write = true},
      {.devices = 16,
       .numa_nodes = 2,
       .part_id = 0xefa2,
       .write = true,
       .low_latency = true,
       .inline_bytes = WorkEntry::kWideInlineBytes}};
  const size_t chosen = variables.Choice("INSTANCE", {"any", "c5n", "p4d", "p5", "p5en"}, 0);
  Profile profile = instances[chosen];
  if (chosen != 0) profile.command_us = kCommandMicroseconds;
  return profile;
}

void ReadLimits(Variables& variables, Profile& profile) {
  variables.Number("MAX_QP", kMaxQps, profile.max_qp);
  variables.Number("MAX_CQ", INT32_MAX, profile.max_cq);
  variables.Number("MAX_PD", INT32_MAX, profile.max_pd);
  variables.Number("MAX_AH", kNoAh, profile.max_ah);
  variables.Number("MAX_MR", kMaxMrs, profile.max_mr);
  variables.Number("MAX_MR_SIZE", UINT64_MAX, profile.max_mr_size);
  variables.Number("MAX_RDMA_SIZE", UINT32_MAX, profile.max_rdma_size);
  variables.Number("MAX_PAGES", UINT64_MAX, profile.max_pages);
  variables.Number("INLINE_BYTES", WorkEntry::kWideInlineBytes, profile.inline_bytes);
  variables.Number("PART_ID", UINT16_MAX, profile.part_id);
  if (rlimit limit{};
      variables.TakeIf("MEMLOCK", "rlimit") && getrlimit(RLIMIT_MEMLOCK, &limit) == 0) {
    profile.memlock = limit.rlim_cur;
  }
  variables.Number("MEMLOCK", UINT64_MAX, profile.memlock);
}

}  // namespace

Profile Profile::FromEnvironment() {
  Variables variables;
  Profile profile = DefaultsOf(variables);
  profile.directory = variables.Text("DIR");
  variables.Number("HOST", kMaxHosts - 1, profile.host);
  variables.Number("ZONE", UINT32_MAX, profile.zone);
  variables.Number("SEED", UINT64_MAX, profile.seed);
  variables.Number("DEVICES", kDevicesPerHost, profile.devices);
  variables.Number("OTHER_DEVICES", kDevicesPerHost, profile.other_devices);
  variables.Number("NUMA_NODES", kDevicesPerHost, profile.numa_nodes);

  const size_t usual_rdma = profile.write ? 2 : static_cast<size_t>(profile.read);
  const size_t rdma = variables.Choice("RDMA", {"none", "read", "read-write"}, usual_rdma);
  profile.read = rdma >= 1;
  profile.write = rdma == 2;
  variables.Flag("RNR_RETRY", profile.rnr_retry);
  variables.Flag("CQ_EVENTS", profile.cq_events);
  variables.Flag("SOURCE_GID", profile.source_gid);
  variables.Flag("LOW_LATENCY", profile.low_latency);
  variables.Flag("STALE_QKEY", profile.stale_qkey_drops, {"error", "drop"});
  variables.Flag("LOCAL_ERRORS", profile.local_errors_kill, {"keep", "kill"});
  variables.Flag("DEREGISTERING", profile.reads_outlive_keys, {"stops", "spares"});
  variables.Flag("FORGETS_SENDERS", profile.forgets_senders);
  variables.Flag("CHECKS_CQ_ROOM", profile.checks_cq_room);
  ReadLimits(variables, profile);

  variables.Number("COMMAND_US", kMillion, profile.command_us);
  variables.Number("REORDER_US", kMillion, profile.reorder_us);
  variables.Number("TIMEOUT_MS", kMillion, profile.timeout_ms);
  variables.Number("ERROR_PPM", kMillion, profile.error_ppm);
  variables.Number("UD_LOSS_PPM", kMillion, profile.ud_loss_ppm);
  if (const std::string paths = variables.Text("REGION_PATHS"); !paths.empty()) {
    profile.region_paths.clear();
    std::istringstream list(paths);
    for (std::string path; std::getline(list, path, ',');) profile.region_paths.push_back(path);
  }
  variables.RejectTheRest();
  return profile;
}

}  // namespace weft::efa_model
