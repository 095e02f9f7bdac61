// Discovery, and the queries of a device.

#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "tests/support/efa_model/node.h"

#undef ibv_query_port

namespace weft::efa_model {
namespace {

constexpr uint16_t kDefaultPkey = 0xffff;

// Fills a struct whose size the caller's headers decided.
template <typename T>
void CopyOut(const T& value, void* out, size_t size) {
  std::memset(out, 0, size);
  std::memcpy(out, &value, std::min(size, sizeof value));
}

int QueryPort(ibv_context* context, uint8_t port, ibv_port_attr* out, size_t size) {
  if (port != 1) return EINVAL;
  const bool efa = Of(context).device.efa;
  ibv_port_attr attributes{};
  // EFA's port is active whatever has happened to the device.
  attributes.state = efa ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  attributes.phys_state = efa ? 5 : 3;
  attributes.max_mtu = attributes.active_mtu = IBV_MTU_4096;
  attributes.gid_tbl_len = attributes.pkey_tbl_len = attributes.max_vl_num = 1;
  attributes.max_msg_sz = efa ? kMaxMessageBytes : 1 << 30;
  attributes.active_width = 2;
  attributes.active_speed = 32;
  attributes.link_layer = efa ? IBV_LINK_LAYER_UNSPECIFIED : IBV_LINK_LAYER_ETHERNET;
  CopyOut(attributes, out, size);
  return 0;
}

}  // namespace

bool TailIsZero(const void* given, size_t known, size_t length) {
  const auto* bytes = static_cast<const char*>(given);
  return length <= known || std::all_of(bytes + known, bytes + length, [](char c) { return !c; });
}

std::atomic<uint64_t>& Device::gauge(Gauge which) const {
  static std::array<std::atomic<uint64_t>, kGaugeCount> of_other_vendors;
  return (efa ? node->process().gauges[number % kDevicesPerHost] : of_other_vendors)[which];
}

Context::Context(Device& opened) : verbs_context{}, device(opened), node(*opened.node) {
  sz = sizeof(verbs_context);
  context.device = &opened;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;  // NOLINT(performance-no-int-to-ptr)
  context.cmd_fd = eventfd(0, EFD_CLOEXEC);
  context.async_fd = eventfd(0, EFD_CLOEXEC);  // Never readable: EFA raises no events.
  context.num_comp_vectors = 1;
  query_port = QueryPort;
  InstallCqOperations(*this);
  InstallQpOperations(*this);
  InstallPostOperations(*this);
}

Context::~Context() {
  close(context.cmd_fd);
  close(context.async_fd);
}

// C linkage makes these the headers' functions, whatever the namespace.
#pragma GCC visibility push(default)
extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  if (count != nullptr) *count = 0;
  const Profile profile = Profile::FromEnvironment();
  if (profile.directory.empty()) return Refuse(ENOSYS);
  std::deque<Device>& devices = Node::For(profile).devices();
  auto* list = new ibv_device*[devices.size() + 1]();
  std::ranges::transform(devices, list, [](Device& device) { return &device; });
  if (count != nullptr) *count = static_cast<int>(devices.size());
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }
const char* ibv_get_device_name(ibv_device* device) { return device->name; }
int ibv_get_device_index(ibv_device*) { return -1; }

__be64 ibv_get_device_guid(ibv_device* device) {
  return GidOf(static_cast<Device*>(device)->number).global.interface_id;
}

int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }

ibv_context* ibv_open_device(ibv_device* device) {
  return &(new Context(*static_cast<Device*>(device)))->context;
}

int ibv_close_device(ibv_context* context) {
  const auto lock = Of(context).node.Lock();
  delete &Of(context);
  return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event*) {
  eventfd_t never = 0;
  eventfd_read(context->async_fd, &never);
  return -1;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* out) {
  const Profile& profile = Of(context).node.profile();
  const bool efa = Of(context).device.efa;
  *out = {};
  out->node_guid = out->sys_image_guid = ibv_get_device_guid(context->device);
  out->vendor_id = efa ? 0x1d0f : 0x02c9;
  out->vendor_part_id = efa ? profile.part_id : 4119;
  out->max_mr_size = profile.max_mr_size;
  out->page_size_cap = ~uint64_t{4095};
  out->max_qp = static_cast<int>(profile.max_qp);
  out->max_cq = static_cast<int>(profile.max_cq);
  out->max_mr = static_cast<int>(profile.max_mr);
  out->max_pd = static_cast<int>(profile.max_pd);
  out->max_ah = static_cast<int>(profile.max_ah);
  out->max_qp_wr = kMaxSendDepth;
  out->max_sge = kMaxSendSges;
  out->max_sge_rd = profile.read ? 1 : 0;
  out->max_cqe = kMaxCqEntries;
  out->max_pkeys = out->phys_port_cnt = 1;
  return 0;
}

int ibv_query_port(ibv_context* context, uint8_t port, _compat_ibv_port_attr* out) {
  return QueryPort(context, port, reinterpret_cast<ibv_port_attr*>(out),
                   offsetof(ibv_port_attr, flags));
}

int ibv_query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
  if (port != 1 || index != 0) {
    errno = EINVAL;
    return -1;
  }
  const Device& device = Of(context).device;
  *gid = device.efa ? GidOf(device.number) : ibv_gid{};
  return 0;
}

int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index, ibv_gid_entry* entry,
                      uint32_t flags, size_t size) {
  if (port != 1 || index != 0 || flags != 0 || size < sizeof *entry) return EINVAL;
  const Device& device = Of(context).device;
  if (!device.efa) return ENODATA;
  CopyOut(ibv_gid_entry{GidOf(device.number), 0, 1, IBV_GID_TYPE_IB, 0}, entry, size);
  return 0;
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t capacity,
                             uint32_t flags, size_t size) {
  if (capacity == 0) return -EINVAL;
  const int error = _ibv_query_gid_ex(context, 1, 0, entries, flags, size);
  if (error == ENODATA) return 0;
  return error == 0 ? 1 : -error;
}

// Private to rdma-core's own tools. 0 is the type of an InfiniBand GID.
int ibv_query_gid_type(ibv_context*, uint8_t, unsigned, int* type) {
  *type = 0;
  return 0;
}

int ibv_query_pkey(ibv_context*, uint8_t port, int index, __be16* pkey) {
  *pkey = kDefaultPkey;
  return port == 1 && index == 0 ? 0 : -1;
}

int ibv_get_pkey_index(ibv_context*, uint8_t port, __be16 pkey) {
  return port == 1 && pkey == kDefaultPkey ? 0 : -1;
}

int efadv_query_device(ibv_context* context, efadv_device_attr* out, uint32_t size) {
  if (!Of(context).device.efa) return EOPNOTSUPP;
  if (size < offsetof(efadv_device_attr, inline_buf_size) + sizeof(uint16_t)) return EINVAL;
  const Profile& profile = Of(context).node.profile();
  efadv_device_attr attributes{};
  attributes.max_sq_wr = kMaxSendDepth;
  attributes.max_rq_wr = kMaxReceiveDepth;
  attributes.max_sq_sge = kMaxSendSges;
  attributes.max_rq_sge = kMaxReceiveSges;
  attributes.inline_buf_size = kMaxInlineBytes;
  attributes.max_rdma_size = profile.read ? profile.max_rdma_size : 0;
  if (profile.read) attributes.device_caps |= EFADV_DEVICE_ATTR_CAPS_RDMA_READ;
  if (profile.rnr_retry) attributes.device_caps |= EFADV_DEVICE_ATTR_CAPS_RNR_RETRY;
  if (profile.source_gid) attributes.device_caps |= EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID;
  if (profile.write && profile.current) attributes.device_caps |= kCapRdmaWrite;
  CopyOut(attributes, out, size);
  return 0;
}

// What EFA lacks. The real library would look for its private data behind the model's objects.
ibv_srq* ibv_create_srq(ibv_pd*, ibv_srq_init_attr*) { return Refuse(EOPNOTSUPP); }
int ibv_resize_cq(ibv_cq*, int) { return EOPNOTSUPP; }
int ibv_attach_mcast(ibv_qp*, const ibv_gid*, uint16_t) { return EOPNOTSUPP; }
int ibv_detach_mcast(ibv_qp*, const ibv_gid*, uint16_t) { return EOPNOTSUPP; }
int ibv_query_qp_data_in_order(ibv_qp*, ibv_wr_opcode, uint32_t) { return 0; }

int ibv_rereg_mr(ibv_mr*, int, ibv_pd*, void*, size_t, int) {
  errno = EOPNOTSUPP;
  return IBV_REREG_MR_ERR_CMD;
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd*, uint64_t, size_t, uint64_t, int, int) {
  return Refuse(EOPNOTSUPP);
}

}  // extern "C"
#pragma GCC visibility pop
}  // namespace weft::efa_model
