// The kind of instance that a process finds itself on.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft::efa_model {

// Each field comes from WEFT_EFA_MODEL_ and the name beside it. Numbers are decimal or 0x hex.
//
// INSTANCE may be c5n, p4d, p5 or p5en. It changes the defaults of the fields that profile.cc
// lists. AWS publishes the number of devices and what RDMA they offer, and public output of fi_info
// gives the limits on QPs and CQs, and the sizes in efa_model.h. All else is a guess, as marked.
struct Profile {
  // Aborts on an unknown name or a bad value, so that no test runs on a profile it did not mean.
  static Profile FromEnvironment();

  std::string directory;       // DIR: the network. Without it, the kernel has no RDMA.
  uint64_t host = 0;           // HOST: 0 to 63. Processes of one host share its devices.
  uint64_t zone = 0;           // ZONE: an AH for a device in another zone is refused.
  uint64_t seed = 1;           // SEED
  uint64_t devices = 1;        // DEVICES: 0 to 32.
  uint64_t other_devices = 0;  // OTHER_DEVICES: Soft-RoCE's, with their ports down.
  uint64_t numa_nodes = 1;     // NUMA_NODES: each has an equal run of the devices. A guess.
  uint64_t part_id = 0xefa1;   // PART_ID: which instance has which is a guess.

  bool read = true;  // RDMA: none, read or read-write.
  bool write = false;
  // Which instance has these five is a guess.
  bool rnr_retry = true;       // RNR_RETRY: 0 or 1.
  bool cq_events = true;       // CQ_EVENTS: 0 or 1.
  bool source_gid = true;      // SOURCE_GID: 0 or 1.
  bool low_latency = false;    // LOW_LATENCY: 0 or 1, for the service level.
  uint64_t inline_bytes = 32;  // INLINE_BYTES: up to 80. Only a newer libefa sends more than 32.

  // No source says which of each pair a device does.
  bool stale_qkey_drops = false;    // STALE_QKEY: error (vendor 9) or drop (and report success).
  bool local_errors_kill = false;   // LOCAL_ERRORS: keep or kill the QP.
  bool reads_outlive_keys = false;  // DEREGISTERING: stops or spares a read that is under way.
  bool forgets_senders = true;      // FORGETS_SENDERS: 0 or 1. Now and then a receive names no AH.

  // CHECKS_CQ_ROOM: 0 or 1. Only ibv_poll_cq always tells how far it has read, so a program that
  // polls by ibv_start_poll needs 0.
  bool checks_cq_room = true;

  uint64_t max_qp = 256;  // MAX_QP
  uint64_t max_cq = 512;  // MAX_CQ
  // The rest of the limits are guesses.
  uint64_t max_pd = 256;                     // MAX_PD
  uint64_t max_ah = 1024;                    // MAX_AH
  uint64_t max_mr = 65536;                   // MAX_MR
  uint64_t max_mr_size = uint64_t{1} << 36;  // MAX_MR_SIZE
  uint64_t max_rdma_size = 1 << 30;          // MAX_RDMA_SIZE
  uint64_t max_pages = 24 << 20;  // MAX_PAGES: of all its MRs. A user met such a limit at 95 GB.
  uint64_t memlock = UINT64_MAX;  // MEMLOCK: bytes, or rlimit to obey RLIMIT_MEMLOCK even as root.

  // All times are guesses.
  uint64_t command_us = 0;       // COMMAND_US: what the firmware takes over each command.
  uint64_t reorder_us = 50;      // REORDER_US: the usual most by which each step is delayed.
  uint64_t timeout_ms = 200;     // TIMEOUT_MS: the silence before vendor error 13 or 15.
  uint64_t error_ppm = 0;        // ERROR_PPM: SRD requests that fail with 8, 10 or 13.
  uint64_t ud_loss_ppm = 10000;  // UD_LOSS_PPM

  // REGION_PATHS, with commas: a shared mapping whose path contains one counts as a region.
  std::vector<std::string> region_paths = {"memfd:weft-region", "/regions/", "/dev/shm/weft/"};
};

}  // namespace weft::efa_model
