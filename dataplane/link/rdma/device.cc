#include "dataplane/link/rdma/device.h"

#include <arpa/inet.h>
#include <infiniband/verbs.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "dataplane/base/bytes.h"
#include "dataplane/base/exit_order.h"
#include "dataplane/base/system_error.h"
#include "dataplane/base/text.h"
#include "dataplane/link/rdma/address_cache.h"
#include "dataplane/link/rdma/efa_attributes.h"

namespace weft {
namespace {

// Verbs has no query for this. A device that refuses it gets a queue pair without inline data.
constexpr uint32_t kUdInlineSize = 64;
// rdma-core 44 cuts the length of an EFA receive buffer to 16 bits.
constexpr uint32_t kMaxEfaDatagramSize = 65535 - kCacheLine;

// How widely a GID can be routed. The kernel lists a link-local one first, whatever else there is.
int Reach(const ibv_gid& gid) {
  constexpr uint8_t kIpv4Prefix[12] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  if (std::memcmp(gid.raw, kIpv4Prefix, sizeof kIpv4Prefix) == 0) {
    return gid.raw[12] == 169 && gid.raw[13] == 254 ? 2 : 4;
  }
  return gid.raw[0] == 0xfe && (gid.raw[1] & 0xc0) == 0x80 ? 1 : 3;
}

Status ChooseRoceGid(ibv_context* context, const ibv_port_attr& port, DeviceInfo& info) {
  int best = 0;
  for (int index = 0; index < std::min(port.gid_tbl_len, 256); ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(context, info.port, index, &entry, 0) != 0) continue;
    if (entry.gid_type != IBV_GID_TYPE_ROCE_V2 || Reach(entry.gid) <= best) continue;
    best = Reach(entry.gid);
    info.gid_index = index;
    std::memcpy(info.gid.data(), entry.gid.raw, info.gid.size());
  }
  if (best != 0) return {};
  return {ErrorCode::kNotFound,
          "it has no RoCE v2 GID: give its network interface an IP address in this namespace"};
}

Status ReadFirstGid(ibv_context* context, DeviceInfo& info) {
  ibv_gid gid{};
  if (ibv_query_gid(context, info.port, 0, &gid) != 0) return SystemError("cannot read its GID");
  std::memcpy(info.gid.data(), gid.raw, info.gid.size());
  return {};
}

Status DescribeEfa(ibv_context* context, const EfaDeviceAttributes& efa, DeviceInfo& info) {
  ibv_port_attr port{};
  if (const int error = ibv_query_port(context, info.port, &port); error != 0) {
    return SystemError("cannot query its port", error);
  }
  info.kind = DeviceKind::kEfa;
  info.max_datagram_size = std::min(port.max_msg_sz, kMaxEfaDatagramSize);
  info.max_inline_size = std::max(efa.inline_size, efa.wide_inline_size);
  info.max_send_depth = efa.max_send_depth;
  info.max_receive_depth = efa.max_receive_depth;
  info.can_limit_rnr_retries = (efa.capabilities & EFADV_DEVICE_ATTR_CAPS_RNR_RETRY) != 0;
  if ((efa.capabilities & EFADV_DEVICE_ATTR_CAPS_RDMA_READ) != 0) {
    info.max_read_size = efa.max_rdma_size;
  }
  return ReadFirstGid(context, info);
}

// Uses the first port that is active.
Status DescribeOther(ibv_context* context, const ibv_device_attr& device, DeviceInfo& info) {
  if (context->device->transport_type != IBV_TRANSPORT_IB) {
    return {ErrorCode::kInvalidArgument, "it is not an EFA, RoCE or InfiniBand device"};
  }
  for (int number = 1; number <= device.phys_port_cnt; ++number) {
    ibv_port_attr port{};
    if (ibv_query_port(context, number, &port) != 0 || port.state != IBV_PORT_ACTIVE) continue;
    info.port = number;
    info.max_datagram_size = 128U << port.active_mtu;
    info.max_inline_size = kUdInlineSize;
    info.max_send_depth = info.max_receive_depth = device.max_qp_wr;
    if (port.link_layer == IBV_LINK_LAYER_ETHERNET) {
      info.kind = DeviceKind::kRoce;
      return ChooseRoceGid(context, port, info);
    }
    info.kind = DeviceKind::kInfiniBand;
    info.lid = port.lid;
    return ReadFirstGid(context, info);
  }
  return {ErrorCode::kNotFound, "none of its ports is active: bring its link up"};
}

Status Describe(ibv_context* context, DeviceInfo& info) {
  ibv_device_attr device{};
  if (const int error = ibv_query_device(context, &device); error != 0) {
    return SystemError("cannot query it", error);
  }
  info.vendor_id = device.vendor_id;
  info.part_id = device.vendor_part_id;
  info.max_registration_size = device.max_mr_size;
  info.max_completions = device.max_cqe;
  info.max_queue_pairs = device.max_qp;
  info.max_address_handles = device.max_ah;
  if (int node = -1; std::ifstream(info.sysfs_path + "/device/numa_node") >> node) {
    info.numa_node = node;
  }

  EfaDeviceAttributes efa;
  const int error = efa.Query(context);
  if (error == 0) return DescribeEfa(context, efa, info);
  if (error == EOPNOTSUPP) return DescribeOther(context, device, info);
  return SystemError("cannot query its EFA attributes", error);
}

Result<std::shared_ptr<RdmaDevice>> OpenDevice(ibv_device* device) {
  DeviceInfo info{.name = ibv_get_device_name(device),
                  .sysfs_path = device->ibdev_path,
                  .device_file = Concat("/dev/infiniband/", device->dev_name)};
  ibv_context* const context = ibv_open_device(device);
  if (context == nullptr) {
    const int error = errno;
    const Status cause = SystemError(Concat("cannot open ", info.device_file), error);
    if (error != EACCES && error != EPERM && error != ENOENT) return cause;
    return Status(cause.code(), Concat(cause.message(),
                                       "; the gateway needs to read and write it (in Kubernetes, "
                                       "request the device for its pod)"));
  }
  // Programs take their memory back when a killed gateway's sockets close. By then the device must
  // have stopped reading and writing it.
  Result<UniqueFd> file = ReleaseFirstAtExit(context->cmd_fd);
  if (Status status = file.ok() ? Describe(context, info) : file.status(); !status.ok()) {
    ibv_close_device(context);
    return status;
  }
  return std::make_shared<RdmaDevice>(context, std::move(info), *std::move(file));
}

}  // namespace

std::string_view DeviceKindName(DeviceKind kind) {
  switch (kind) {
    case DeviceKind::kEfa:
      return "efa";
    case DeviceKind::kRoce:
      return "roce";
    case DeviceKind::kInfiniBand:
      return "infiniband";
  }
  return "unknown";
}

std::string GidToString(const Gid& gid) {
  char text[INET6_ADDRSTRLEN];
  return inet_ntop(AF_INET6, gid.data(), text, sizeof text);
}

RdmaDevice::RdmaDevice(ibv_context* context, DeviceInfo info, UniqueFd file)
    : context_(context),
      info_(std::move(info)),
      file_(std::move(file)),
      address_cache_(new AddressCache(info_)) {}

RdmaDevice::~RdmaDevice() { ibv_close_device(context_); }

RdmaDevices Discovery::OfKind(DeviceKind kind) const {
  RdmaDevices found;
  for (const auto& device : devices) {
    if (device->info().kind == kind) found.push_back(device);
  }
  return found;
}

Discovery DiscoverRdmaDevices() {
  Discovery found;
  int count = 0;
  ibv_device** const list = ibv_get_device_list(&count);
  if (list == nullptr) {
    found.absence = errno == ENOSYS ? "the kernel has no RDMA support"
                                    : SystemError("cannot list RDMA devices").message();
    return found;
  }
  if (count == 0) found.absence = "no RDMA device is present";

  std::vector<ibv_device*> sorted(list, list + count);
  std::ranges::sort(sorted, [](ibv_device* a, ibv_device* b) {
    return strverscmp(ibv_get_device_name(a), ibv_get_device_name(b)) < 0;
  });
  for (ibv_device* listed : sorted) {
    if (auto device = OpenDevice(listed); device.ok()) {
      found.devices.push_back(*std::move(device));
    } else {
      found.unusable.push_back({ibv_get_device_name(listed), device.status()});
    }
  }
  ibv_free_device_list(list);
  std::ranges::stable_sort(found.devices, {},
                           [](const auto& device) { return device->info().numa_node; });
  return found;
}

}  // namespace weft
