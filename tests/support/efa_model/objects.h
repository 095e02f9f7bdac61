// The objects behind the verbs' handles. Their node's mutex guards them all.
#pragma once

#include <bitset>
#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "tests/support/efa_model/shared_state.h"

namespace weft::efa_model {

using Clock = std::chrono::steady_clock;

class Node;
struct Context;
struct Pd;
struct Qp;

// Never freed, so that a request can name one that has been destroyed.
struct Ah : ibv_ah {
  bool live = false;
  uint32_t generation = 0;
  uint32_t destination = 0;
};

struct Device : ibv_device {
  Node* node = nullptr;
  bool efa = true;
  uint32_t number = 0;
  std::deque<Ah> ahs;  // By AH number.
  std::bitset<kMaxDevices> answered_by;

  std::atomic<uint64_t>& gauge(Gauge which) const;
  // The number of an AH in `pd` for that device, or kNoAh.
  uint16_t FindAh(const Pd& pd, uint32_t destination) const;
};

// Counts towards a gauge for as long as it lives.
class Usage {
 public:
  Usage(const Device& device, Gauge which, uint64_t amount = 1)
      : gauge_(device.gauge(which)), amount_(amount) {
    gauge_ += amount_;
  }
  Usage(const Usage&) = delete;
  Usage& operator=(const Usage&) = delete;
  ~Usage() { gauge_ -= amount_; }

 private:
  std::atomic<uint64_t>& gauge_;
  uint64_t amount_;
};

struct Pd : ibv_pd {
  explicit Pd(Context& owner);
  ~Pd();

  Device& device;
  Usage usage;
};

struct Mr : ibv_mr {
  Mr(Device& owner, uint64_t pinned_bytes, bool remote_read);
  ~Mr();

  Device& device;
  Usage usage;
  Usage pinned;
  Usage readable;
};

struct Completion {
  uint64_t wr_id = 0;
  uint32_t vendor_error = kOk;
  ibv_wc_opcode opcode = IBV_WC_SEND;
  uint32_t qpn = 0;
  uint32_t length = 0;
  std::optional<uint32_t> immediate;
  uint32_t source_qpn = 0;
  uint32_t source_device = 0;
  uint16_t ah = kNoAh;
};

struct Cq : ibv_cq_ex, efadv_cq {
  Cq(Context& context, const ibv_cq_init_attr_ex& attributes, bool with_source_gid);
  ~Cq();

  void Push(const Completion& completion);

  Context& owner;
  Usage usage;
  std::vector<Qp*> qps;
  std::deque<Completion> entries;
  bool armed = false;
  uint32_t unacknowledged_events = 0;
  std::thread::id polling_thread;
  std::optional<Completion> current;  // Taken, with its queue's slot not yet freed.
};

struct Channel : ibv_comp_channel {
  std::deque<Cq*> events;  // As many as the descriptor counts.
};

enum class Operation { kSend, kRead, kWrite };

// A request on a send queue, from its posting to its completion.
struct Request {
  Qp* qp = nullptr;  // Null once the QP is gone and the packet is still on its way.
  Device* device = nullptr;
  uint32_t pd = 0;
  uint32_t source_qpn = 0;
  bool srd = true;
  uint8_t rnr_retry = kRetryForEver;

  uint64_t wr_id = 0;
  Operation operation = Operation::kSend;
  std::optional<uint32_t> immediate;
  std::vector<ibv_sge> sges;
  std::optional<std::vector<std::byte>> inline_data;
  uint32_t rkey = 0;
  uint64_t remote_address = 0;
  const Ah* ah = nullptr;
  bool ah_was_valid = false;
  uint32_t ah_generation = 0;
  uint32_t destination = 0;
  uint32_t destination_qpn = 0;
  uint32_t qkey = 0;

  bool started = false;
  bool left_before_silence = false;
  bool delivered = false;
  bool between_regions = false;
  uint32_t rnrs = 0;
  std::optional<Clock::time_point> silent_since;
  std::vector<uint32_t> pieces_left;
  std::optional<uint32_t> outcome;  // Known, and not yet reported.

  uint64_t length() const;
};

// A QP's posted receives, and the owner's end of its mailbox.
class ReceiveQueue {
 public:
  explicit ReceiveQueue(Qp& qp);

  // False if there is no room.
  bool Post(const ibv_recv_wr& request);
  // Completes the receives whose packets have arrived.
  void Collect();
  // Takes back the receives that no sender has taken, and completes them as flushed.
  void Flush();
  // Forgets every receive, with no completion.
  void Discard();

 private:
  struct Receive {
    uint64_t wr_id = 0;
    std::vector<ibv_sge> sges;
    uint32_t packet = 0;
    bool discarded = false;
  };

  void NoteTaken(uint64_t taken);
  void Complete(const Receive& receive);
  uint32_t Scatter(const Receive& receive, const Packet& packet);

  Qp& qp_;
  std::vector<uint32_t> free_packets_;
  std::deque<Receive> waiting_;
  std::vector<Receive> arriving_;
  uint64_t seen_taken_ = 0;
};

struct Qp : ibv_qp_ex {
  Qp(Context& context, const ibv_qp_init_attr_ex& attributes, OwnerId mailbox_id);
  ~Qp();

  // What the device does at a fault. `first_error` goes to one outstanding request.
  void Fail(uint32_t first_error);
  // Acts on an injected fault, and collects packets.
  void Service();

  Context& owner;
  Usage usage;
  OwnerId id;
  std::shared_ptr<Mailbox> mailbox;
  ibv_qp_cap capacity;
  bool signal_all;
  bool extended;
  // The library checks posts against qp_base.state, which learns of a fault only from a query.
  ibv_qp_state device_state = IBV_QPS_RESET;
  uint8_t rnr_retry = kRetryForEver;
  uint32_t send_psn = 0;
  // Posted less polled. A dead QP's completions can make these negative.
  int64_t sends_outstanding = 0;
  int64_t receives_outstanding = 0;
  ReceiveQueue receives;

  std::thread::id batch_thread;
  std::vector<Request> batch;
  int batch_error = 0;
};

struct Context : verbs_context {
  explicit Context(Device& opened);
  ~Context();

  Device& device;
  Node& node;
  // In this order, so that closing the device releases each before what it depends on.
  std::map<ibv_pd*, std::unique_ptr<Pd>> pds;
  std::map<ibv_mr*, std::unique_ptr<Mr>> mrs;
  std::map<ibv_comp_channel*, std::unique_ptr<Channel>> channels;
  std::map<Cq*, std::unique_ptr<Cq>> cqs;
  std::map<uint32_t, std::unique_ptr<Qp>> qps;
};

inline Context& Of(ibv_context* context) { return *static_cast<Context*>(verbs_get_ctx(context)); }
inline Pd& Of(ibv_pd* pd) { return *static_cast<Pd*>(pd); }
inline Cq& Of(ibv_cq_ex* cq) { return *static_cast<Cq*>(cq); }
inline Cq& Of(ibv_cq* cq) { return Of(reinterpret_cast<ibv_cq_ex*>(cq)); }
inline Qp& Of(ibv_qp_ex* qp) { return *static_cast<Qp*>(qp); }
inline Qp& Of(ibv_qp* qp) { return Of(reinterpret_cast<ibv_qp_ex*>(qp)); }

// These fill in the tables through which the headers' inline functions call.
void InstallCqOperations(Context& context);
void InstallQpOperations(Context& context);
void InstallPostOperations(Context& context);
void InstallBuilders(Qp& qp, uint64_t send_ops_flags);

// Whether the caller's struct has nothing but zeros beyond the `known` bytes.
bool TailIsZero(const void* given, size_t known, size_t length);

}  // namespace weft::efa_model
