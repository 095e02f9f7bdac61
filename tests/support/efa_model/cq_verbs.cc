// Completion queues and their channels.

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "tests/support/efa_model/node.h"

namespace weft::efa_model {
namespace {

ibv_wc_status StatusOf(uint32_t vendor_error, bool current_library) {
  const auto lately = [&](ibv_wc_status status) {
    return current_library ? status : IBV_WC_GENERAL_ERR;
  };
  // clang-format off
  switch (vendor_error) {
    case kOk: return IBV_WC_SUCCESS;
    case kFlushed: return IBV_WC_WR_FLUSH_ERR;
    case kQpFault: case kUnsupportedOperation: case kInvalidAh: return IBV_WC_LOC_QP_OP_ERR;
    case kBadLocalKey: return IBV_WC_LOC_PROT_ERR;
    case kTooLong: return IBV_WC_LOC_LEN_ERR;
    case kBadRemoteKey: return lately(IBV_WC_REM_ACCESS_ERR);
    case kRemoteReset: return IBV_WC_REM_ABORT_ERR;
    case kBadDestinationQp: return IBV_WC_REM_INV_RD_REQ_ERR;
    case kReceiverNotReady: return IBV_WC_RNR_RETRY_EXC_ERR;
    case kReceiveTooSmall: return IBV_WC_REM_INV_REQ_ERR;
    case kBadResponse: return IBV_WC_BAD_RESP_ERR;
    case kWentSilent: return IBV_WC_RESP_TIMEOUT_ERR;
    case kUnknownToTarget: return lately(IBV_WC_REM_OP_ERR);
    case kNeverAnswered: return lately(IBV_WC_RESP_TIMEOUT_ERR);
    case kFeatureMismatch: return lately(IBV_WC_REM_INV_REQ_ERR);
    default: return IBV_WC_GENERAL_ERR;
  }
  // clang-format on
}

void BeginPoll(Cq& cq) {
  const std::thread::id self = std::this_thread::get_id();
  if (cq.polling_thread == self) Abort("polling again before ibv_end_poll deadlocks");
  if (cq.polling_thread != std::thread::id()) Abort("two threads poll one CQ: not modelled");
  cq.owner.node.wire().Advance();
  for (Qp* qp : cq.qps) {
    if (qp->batch_thread == self && &Of(qp->qp_base.send_cq) == &cq) {
      Abort("polling inside an open batch deadlocks");
    }
    qp->Service();
  }
}

// Frees the queue slot of the completion that was taken last, in whichever QP has its number now.
void Retire(Cq& cq) {
  if (!cq.current) return;
  if (const auto qp = cq.owner.qps.find(cq.current->qpn); qp != cq.owner.qps.end()) {
    const bool receive = (cq.current->opcode & IBV_WC_RECV) != 0;
    --(receive ? qp->second->receives_outstanding : qp->second->sends_outstanding);
  }
  cq.current.reset();
}

int TakeNext(Cq& cq) {
  Retire(cq);
  if (cq.entries.empty()) return ENOENT;
  const Completion next = cq.entries.front();
  cq.entries.pop_front();
  if (!cq.owner.qps.contains(next.qpn)) return EINVAL;
  cq.current = next;
  cq.wr_id = next.wr_id;
  cq.status = StatusOf(next.vendor_error, cq.owner.node.profile().current);
  return 0;
}

const Completion& Current(ibv_cq_ex* cq) {
  const std::optional<Completion>& current = Of(cq).current;
  if (!current) Abort("a completion was read when the poll had none");
  return *current;
}

unsigned ReadFlags(ibv_cq_ex* cq) { return Current(cq).immediate ? IBV_WC_WITH_IMM : 0; }

int PollCq(ibv_cq* handle, int capacity, ibv_wc* out) {
  Cq& cq = Of(handle);
  const auto lock = cq.owner.node.Lock();
  BeginPoll(cq);
  int count = 0;
  for (; count < capacity; ++count) {
    const int error = TakeNext(cq);
    if (error == ENOENT) break;
    if (error != 0) return count > 0 ? count : -error;
    const Completion& completion = Current(&cq);
    ibv_wc& wc = out[count];
    wc = {cq.wr_id, cq.status, completion.opcode, completion.vendor_error, completion.length};
    wc.imm_data = completion.immediate.value_or(0);
    wc.qp_num = completion.qpn;
    wc.src_qp = completion.source_qpn;
    wc.wc_flags = ReadFlags(&cq);
    wc.slid = completion.ah;
  }
  Retire(cq);
  return count;
}

int StartPoll(ibv_cq_ex* handle, ibv_poll_cq_attr* attributes) {
  if (attributes->comp_mask != 0) return EINVAL;
  Cq& cq = Of(handle);
  const auto lock = cq.owner.node.Lock();
  BeginPoll(cq);
  const int error = TakeNext(cq);
  if (error == 0) cq.polling_thread = std::this_thread::get_id();
  return error;
}

int NextPoll(ibv_cq_ex* handle) {
  Cq& cq = Of(handle);
  const auto lock = cq.owner.node.Lock();
  if (cq.polling_thread == std::thread::id()) Abort("ibv_next_poll without a successful start");
  return TakeNext(cq);
}

void EndPoll(ibv_cq_ex* handle) {
  Cq& cq = Of(handle);
  const auto lock = cq.owner.node.Lock();
  if (cq.polling_thread == std::thread::id()) Abort("ibv_end_poll without a successful start");
  Retire(cq);
  cq.polling_thread = {};
}

void SetArmed(Cq& cq, bool armed) {
  for (Qp* qp : cq.qps) {
    if (&Of(qp->qp_base.recv_cq) == &cq) qp->mailbox->armed = armed;
  }
  // What arrived before the arming raises no event. Senders ring for all that this misses.
  if (armed) std::ranges::for_each(cq.qps, &Qp::Service);
  cq.armed = armed;
}

int Arm(ibv_cq* handle, int solicited_only) {
  if (solicited_only != 0) return EOPNOTSUPP;
  Cq& cq = Of(handle);
  const auto lock = cq.owner.node.Lock();
  if (cq.channel != nullptr && !cq.armed) SetArmed(cq, true);
  return 0;
}

int ReadSourceGid(efadv_cq* cq, ibv_gid* gid) {
  const Completion& completion = Current(static_cast<Cq*>(cq));
  if (completion.ah != kNoAh) return -ENOENT;
  *gid = GidOf(completion.source_device);
  return 0;
}

// Where the real library leaves a null pointer, the model says what is wrong.
template <typename Result, typename... Arguments>
void Offer(Result (*&field)(Arguments...), bool wanted,
           std::type_identity_t<Result (*)(Arguments...)> reader = nullptr) {
  field = [](Arguments...) -> Result { Abort("a reader was called that wc_flags did not name"); };
  if (wanted) field = reader;
}

void InstallReaders(Cq& cq, uint64_t flags) {
  const auto has = [&](uint64_t flag) { return (flags & flag) != 0; };
  const auto zero = [](ibv_cq_ex*) -> uint8_t { return 0; };
  cq.read_opcode = [](ibv_cq_ex* self) { return Current(self).opcode; };
  cq.read_vendor_err = [](ibv_cq_ex* self) { return Current(self).vendor_error; };
  cq.read_wc_flags = ReadFlags;
  Offer(cq.read_byte_len, has(IBV_WC_EX_WITH_BYTE_LEN),
        [](ibv_cq_ex* self) { return Current(self).length; });
  Offer(cq.read_imm_data, has(IBV_WC_EX_WITH_IMM),
        [](ibv_cq_ex* self) { return Current(self).immediate.value_or(0); });
  Offer(cq.read_qp_num, has(IBV_WC_EX_WITH_QP_NUM),
        [](ibv_cq_ex* self) { return Current(self).qpn; });
  Offer(cq.read_src_qp, has(IBV_WC_EX_WITH_SRC_QP),
        [](ibv_cq_ex* self) { return Current(self).source_qpn; });
  Offer(cq.read_slid, has(IBV_WC_EX_WITH_SLID),
        [](ibv_cq_ex* self) -> uint32_t { return Current(self).ah; });
  Offer(cq.read_sl, has(IBV_WC_EX_WITH_SL), zero);
  Offer(cq.read_dlid_path_bits, has(IBV_WC_EX_WITH_DLID_PATH_BITS), zero);
  Offer(cq.read_completion_ts, false);
  Offer(cq.read_completion_wallclock_ns, false);
  Offer(cq.read_cvlan, false);
  Offer(cq.read_flow_tag, false);
  Offer(cq.read_tm_info, false);
}

ibv_cq_ex* CreateCq(Context& owner, const ibv_cq_init_attr_ex& attributes, bool with_source_gid) {
  const Profile& profile = owner.node.profile();
  const bool only_single_threaded = attributes.comp_mask == IBV_CQ_INIT_ATTR_MASK_FLAGS &&
                                    (attributes.flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) == 0;
  if ((attributes.comp_mask != 0 && !(profile.current && only_single_threaded)) ||
      (attributes.wc_flags & ~uint64_t{IBV_WC_STANDARD_FLAGS}) != 0 ||
      (attributes.channel != nullptr && !profile.cq_events) ||
      (with_source_gid && !profile.source_gid)) {
    return Refuse(EOPNOTSUPP);
  }
  if (attributes.cqe == 0 || attributes.cqe > kMaxCqEntries || attributes.comp_vector != 0) {
    return Refuse(EINVAL);
  }
  const auto lock = owner.node.Lock();
  if (owner.device.gauge(kCqs) >= profile.max_cq) return Refuse(ENOMEM);
  auto cq = std::make_unique<Cq>(owner, attributes, with_source_gid);
  Cq* handle = cq.get();
  owner.cqs[handle] = std::move(cq);
  return handle;
}

}  // namespace

void InstallCqOperations(Context& context) {
  context.context.ops.poll_cq = PollCq;
  context.context.ops.req_notify_cq = Arm;
  context.create_cq_ex = [](ibv_context* self, ibv_cq_init_attr_ex* attributes) {
    return CreateCq(Of(self), *attributes, false);
  };
}

Cq::Cq(Context& context, const ibv_cq_init_attr_ex& attributes, bool with_source_gid)
    : ibv_cq_ex{&context.context, attributes.channel, attributes.cq_context},
      efadv_cq{},
      owner(context),
      usage(context.device, kCqs) {
  cqe = static_cast<int>(std::bit_ceil(attributes.cqe));
  start_poll = StartPoll;
  next_poll = NextPoll;
  end_poll = EndPoll;
  InstallReaders(*this, attributes.wc_flags);
  Offer(wc_read_sgid, with_source_gid, ReadSourceGid);
  if (channel != nullptr) ++channel->refcnt;
}

Cq::~Cq() {
  if (channel == nullptr) return;
  --channel->refcnt;
  for (size_t unread = std::erase(static_cast<Channel*>(channel)->events, this); unread > 0;
       --unread) {
    eventfd_t one = 0;
    eventfd_read(channel->fd, &one);
  }
}

void Cq::Push(const Completion& completion) {
  if (std::ssize(entries) == cqe) Abort("CQ overflow: the device would drop a completion");
  entries.push_back(completion);
  if (!armed) return;
  SetArmed(*this, false);
  static_cast<Channel*>(channel)->events.push_back(this);
  eventfd_write(channel->fd, 1);
}

#pragma GCC visibility push(default)
extern "C" {

ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* cq_context,
                      ibv_comp_channel* channel, int vector) {
  const ibv_cq_init_attr_ex attributes{static_cast<uint32_t>(entries), cq_context, channel,
                                       static_cast<uint32_t>(vector)};
  return ibv_cq_ex_to_cq(CreateCq(Of(context), attributes, false));
}

ibv_cq_ex* efadv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* attributes,
                           efadv_cq_init_attr* efa, uint32_t size) {
  if (!Of(context).device.efa) return Refuse(EOPNOTSUPP);
  if (size < sizeof *efa || efa->comp_mask != 0 || !TailIsZero(efa, sizeof *efa, size)) {
    return Refuse(EINVAL);
  }
  if ((efa->wc_flags & ~uint64_t{EFADV_WC_EX_WITH_SGID}) != 0) return Refuse(EOPNOTSUPP);
  return CreateCq(Of(context), *attributes, efa->wc_flags != 0);
}

efadv_cq* efadv_cq_from_ibv_cq_ex(ibv_cq_ex* cq) { return &Of(cq); }

int ibv_destroy_cq(ibv_cq* handle) {
  Cq& cq = Of(handle);
  const auto lock = cq.owner.node.Lock();
  if (!cq.qps.empty()) return EBUSY;
  if (cq.unacknowledged_events > 0) Abort("destroying a CQ with unacknowledged events hangs");
  cq.owner.cqs.erase(&cq);
  return 0;
}

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  const int fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
  if (fd < 0) return nullptr;
  auto channel = std::make_unique<Channel>();
  ibv_comp_channel* handle = channel.get();
  *handle = {context, fd, 0};
  const auto lock = Of(context).node.Lock();
  Of(context).channels[handle] = std::move(channel);
  return handle;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  Context& owner = Of(channel->context);
  const auto lock = owner.node.Lock();
  if (channel->refcnt > 0) return EBUSY;
  close(channel->fd);
  owner.channels.erase(channel);
  return 0;
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  Node& node = Of(channel->context).node;
  std::deque<Cq*>& events = static_cast<Channel*>(channel)->events;
  for (;;) {
    eventfd_t one = 0;
    if (eventfd_read(channel->fd, &one) != 0) return -1;
    const auto lock = node.Lock();
    if (events.empty()) continue;
    Cq& signalled = *events.front();
    events.pop_front();
    ++signalled.unacknowledged_events;
    *cq = ibv_cq_ex_to_cq(&signalled);
    *cq_context = signalled.cq_context;
    return 0;
  }
}

void ibv_ack_cq_events(ibv_cq* handle, unsigned count) {
  Cq& cq = Of(handle);
  const auto lock = cq.owner.node.Lock();
  if (count > cq.unacknowledged_events) Abort("more events were acknowledged than were read");
  cq.unacknowledged_events -= count;
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace weft::efa_model
