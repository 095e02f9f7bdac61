// The calls of libibverbs and libefa that the product makes on a device that is open. They take the
// place of the libraries' own, and lead to an EfaDevice.
#include <infiniband/efadv.h>
#include <infiniband/verbs.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "tests/simulation/nodes/efa_device.h"

namespace weft::simulation {
namespace {

EfaDevice& DeviceOf(ibv_context* context) { return *static_cast<EfaContext*>(context)->owner; }
EfaQueuePair& QueuePairOf(ibv_qp_ex* queue_pair) { return *static_cast<EfaQueuePair*>(queue_pair); }
EfaQueuePair& QueuePairOf(ibv_qp* queue_pair) { return QueuePairOf(ibv_qp_to_qp_ex(queue_pair)); }

std::byte* BytesAt(uint64_t address) {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

EfaRequest& BeginRequest(ibv_qp_ex* poster) {
  EfaQueuePair& queue_pair = QueuePairOf(poster);
  return *queue_pair.batch.emplace_back(
      std::make_shared<EfaRequest>(EfaRequest{.queue_pair = &queue_pair, .id = poster->wr_id}));
}

void SetPostingCalls(ibv_qp_ex& calls) {
  calls.wr_start = [](ibv_qp_ex* /*poster*/) {};
  calls.wr_send = [](ibv_qp_ex* poster) { BeginRequest(poster); };
  calls.wr_rdma_read = [](ibv_qp_ex* poster, uint32_t key, uint64_t address) {
    EfaRequest& read = BeginRequest(poster);
    read.is_read = true;
    read.remote_address = address;
    read.remote_key = key;
  };
  calls.wr_set_sge = [](ibv_qp_ex* poster, uint32_t key, uint64_t address, uint32_t size) {
    EfaRequest& request = *QueuePairOf(poster).batch.back();
    request.local = {BytesAt(address), size};
    request.local_key = key;
  };
  calls.wr_set_ud_addr = [](ibv_qp_ex* poster, ibv_ah* address, uint32_t number, uint32_t qkey) {
    EfaRequest& request = *QueuePairOf(poster).batch.back();
    request.peer = static_cast<EfaAddress*>(address)->peer;
    request.peer_queue_pair = number;
    request.peer_qkey = qkey;
  };
  calls.wr_complete = [](ibv_qp_ex* poster) {
    DeviceOf(poster->qp_base.context).PostBatch(QueuePairOf(poster));
    return 0;
  };
}

}  // namespace

ibv_context_ops EfaContextOperations() {
  ibv_context_ops calls{};
  calls.poll_cq = [](ibv_cq* queue, int most, ibv_wc* out) {
    auto& completions = *static_cast<EfaCompletionQueue*>(queue);
    int count = 0;
    for (; count < most && !completions.entries.empty(); completions.entries.pop_front()) {
      out[count++] = completions.entries.front();
      completions.armed = false;  // On EFA, taking a completion disarms the queue.
    }
    return count;
  };
  calls.req_notify_cq = [](ibv_cq* queue, int /*solicited_only*/) {
    static_cast<EfaCompletionQueue*>(queue)->armed = true;
    return 0;
  };
  calls.post_recv = [](ibv_qp* queue_pair, ibv_recv_wr* chain, ibv_recv_wr** /*refused*/) {
    for (; chain != nullptr; chain = chain->next) {
      const ibv_sge& buffer = *chain->sg_list;
      QueuePairOf(queue_pair)
          .receives.push_back({.id = chain->wr_id,
                               .local = {BytesAt(buffer.addr), buffer.length},
                               .local_key = buffer.lkey});
    }
    return 0;
  };
  return calls;
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

const char* ibv_get_device_name(ibv_device* device) { return device->name; }
int ibv_close_device(ibv_context* /*context*/) { return 0; }

ibv_pd* ibv_alloc_pd(ibv_context* context) { return new EfaDomain{{.context = context}}; }
int ibv_dealloc_pd(ibv_pd* /*domain*/) { return 0; }

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* memory, size_t size, uint64_t address,
                         unsigned access) {
  ibv_mr* made =
      DeviceOf(domain->context)
          .Register(*static_cast<EfaDomain*>(domain), {static_cast<std::byte*>(memory), size},
                    address, access, /*is_link_buffers=*/false);
  // The product takes the first for a lack of room, and the second for a device that has failed.
  if (made == nullptr) errno = World::Get().OneIn(2) ? ENOMEM : EIO;
  return made;
}

#undef ibv_reg_mr
ibv_mr* ibv_reg_mr(ibv_pd* domain, void* memory, size_t size, int access) {
  return DeviceOf(domain->context)
      .Register(*static_cast<EfaDomain*>(domain), {static_cast<std::byte*>(memory), size},
                reinterpret_cast<uintptr_t>(memory), access, /*is_link_buffers=*/true);
}

int ibv_dereg_mr(ibv_mr* registration) {
  EfaDevice& device = DeviceOf(registration->context);
  return device.Deregister(*static_cast<EfaRegistration*>(registration)) ? 0 : EBUSY;
}

ibv_ah* ibv_create_ah(ibv_pd* domain, ibv_ah_attr* path) {
  EfaDevice& peer = EfaDevice::WithGid(path->grh.dgid);
  static_cast<EfaDomain*>(domain)->known_peers.insert(&peer);
  return new EfaAddress{{.context = domain->context, .pd = domain}, &peer};
}

int ibv_destroy_ah(ibv_ah* address) {
  static_cast<EfaDomain*>(address->pd)->known_peers.erase(static_cast<EfaAddress*>(address)->peer);
  return 0;
}

// The descriptor is real because the product sets its flags. It never becomes readable, since a
// completion wakes its watcher directly, and so there is never an event to fetch.
ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return new ibv_comp_channel{.context = context, .fd = eventfd(0, EFD_CLOEXEC)};
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) { return close(channel->fd); }

int ibv_get_cq_event(ibv_comp_channel* /*channel*/, ibv_cq** /*queue*/, void** /*user*/) {
  errno = EAGAIN;
  return -1;
}

ibv_cq* ibv_create_cq(ibv_context* context, int size, void* /*user*/, ibv_comp_channel* channel,
                      int /*vector*/) {
  return new EfaCompletionQueue{{.context = context, .channel = channel, .cqe = size}};
}

int ibv_destroy_cq(ibv_cq* /*queue*/) { return 0; }

ibv_qp* efadv_create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* wanted,
                           efadv_qp_init_attr* /*efa*/, uint32_t /*efa_size*/) {
  auto* made = new EfaQueuePair{
      {.qp_base = {.context = context, .pd = wanted->pd, .send_cq = wanted->send_cq}}};
  made->send_depth = wanted->cap.max_send_wr;
  SetPostingCalls(*made);
  DeviceOf(context).Add(*made);
  return &made->qp_base;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* queue_pair) { return reinterpret_cast<ibv_qp_ex*>(queue_pair); }

int ibv_modify_qp(ibv_qp* queue_pair, ibv_qp_attr* settings, int mask) {
  if ((mask & IBV_QP_QKEY) != 0) QueuePairOf(queue_pair).qkey = settings->qkey;
  return 0;
}

int ibv_destroy_qp(ibv_qp* queue_pair) {
  DeviceOf(queue_pair->context).Destroy(QueuePairOf(queue_pair));
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace weft::simulation
