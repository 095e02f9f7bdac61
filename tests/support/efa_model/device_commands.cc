// Taking a command apart and passing it on, and the commands that describe a device.

#include <rdma/efa-abi.h>
#include <rdma/ib_user_verbs.h>
#include <sys/eventfd.h>

#include "tests/support/efa_model/commands.h"
#include "tests/support/efa_model/node.h"

namespace weft::efa_model {
namespace {

// This and the field below are newer than Debian's header.
constexpr uint32_t kCanWrite = 1 << 5;

struct ContextReply {
  uint32_t mask = 0;
  uint32_t commands_with_driver_parts = 0;
  uint16_t sub_queues = 0;
  uint16_t inline_bytes = 0;
  uint32_t send_ring_bytes = 0;
  uint16_t entries_per_doorbell = 0;
  uint16_t least_send_depth = 0;
  uint16_t wide_inline_bytes = 0;
};

int GetContext(Context& context, const Command& command) {
  // It never becomes readable, as the driver raises no events.
  const int events = eventfd(0, EFD_CLOEXEC);
  if (events < 0) return errno;
  const ib_uverbs_get_context_resp reply{.async_fd = static_cast<uint32_t>(events),
                                         .num_comp_vectors = 1};
  if (!context.device.efa) return command.Reply(reply);
  return command.Reply(
      reply, ContextReply{.commands_with_driver_parts = EFA_USER_CMDS_SUPP_UDATA_QUERY_DEVICE |
                                                        EFA_USER_CMDS_SUPP_UDATA_CREATE_AH,
                          .sub_queues = 1,
                          .inline_bytes = WorkEntry::kNarrowInlineBytes,
                          .send_ring_bytes = kMaxSendDepth * WorkEntry::kNarrowBytes,
                          .least_send_depth = kMinSendDepth,
                          .wide_inline_bytes =
                              static_cast<uint16_t>(context.device.node.profile().inline_bytes)});
}

int QueryDevice(Context& context, const Command& command) {
  const Profile& profile = context.device.node.profile();
  ib_uverbs_ex_query_device_resp reply{.response_length = sizeof reply};
  ib_uverbs_query_device_resp& device = reply.base;
  device.max_pkeys = device.phys_port_cnt = 1;
  if (!context.device.efa) return command.Reply(reply);
  std::memcpy(&device.node_guid, GidOf(context.device.number).data() + 8, sizeof device.node_guid);
  device.vendor_id = kAmazonVendorId;
  device.vendor_part_id = profile.part_id;
  device.max_mr_size = profile.max_mr_size;
  device.page_size_cap = ~uint64_t{4095};
  device.max_qp = profile.max_qp;
  device.max_cq = profile.max_cq;
  device.max_mr = profile.max_mr;
  device.max_pd = profile.max_pd;
  device.max_ah = profile.max_ah;
  device.max_qp_wr = kMaxSendDepth;
  device.max_sge = kMaxSendSges;
  device.max_sge_rd = profile.read ? 1 : 0;
  device.max_cqe = kMaxCqEntries;

  efa_ibv_ex_query_device_resp efa{
      .max_sq_wr = kMaxSendDepth,
      .max_rq_wr = kMaxReceiveDepth,
      .max_sq_sge = kMaxSendSges,
      .max_rq_sge = kMaxReceiveSges,
      .max_rdma_size = profile.read ? static_cast<uint32_t>(profile.max_rdma_size) : 0};
  if (profile.read) efa.device_caps |= EFA_QUERY_DEVICE_CAPS_RDMA_READ;
  if (profile.write) efa.device_caps |= kCanWrite;
  if (profile.rnr_retry) efa.device_caps |= EFA_QUERY_DEVICE_CAPS_RNR_RETRY;
  if (profile.cq_events) efa.device_caps |= EFA_QUERY_DEVICE_CAPS_CQ_NOTIFICATIONS;
  if (profile.source_gid) efa.device_caps |= EFA_QUERY_DEVICE_CAPS_CQ_WITH_SGID;
  return command.Reply(reply, efa);
}

int QueryPort(Context& context, const Command& command) {
  if (command.request<ib_uverbs_query_port>().port_num != 1) return EINVAL;
  const bool efa = context.device.efa;
  ib_uverbs_query_port_resp port{};
  // EFA's port is active whatever has happened to the device.
  port.state = efa ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  port.phys_state = efa ? 5 : 3;
  port.max_mtu = port.active_mtu = IBV_MTU_4096;
  port.gid_tbl_len = port.pkey_tbl_len = port.max_vl_num = 1;
  port.max_msg_sz = efa ? kMaxMessageBytes : 1 << 30;
  port.active_width = 2;
  port.active_speed = 32;
  port.link_layer = efa ? IBV_LINK_LAYER_UNSPECIFIED : IBV_LINK_LAYER_ETHERNET;
  return command.Reply(port);
}

using Handler = int (*)(Context&, const Command&);

// The kernel answers these by itself.
Handler FindQuery(uint32_t number) {
  switch (number) {
    case IB_USER_VERBS_CMD_QUERY_DEVICE:
      return QueryDevice;
    case IB_USER_VERBS_CMD_QUERY_PORT:
      return QueryPort;
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL:
      return CreateChannel;
    default:
      return nullptr;
  }
}

Handler FindFirmwareCommand(uint32_t number) {
  // The table is never destroyed, as a program may close its devices while it exits.
  static const auto& handlers = *new std::map<uint32_t, Handler>{
      {IB_USER_VERBS_CMD_GET_CONTEXT, GetContext}, {IB_USER_VERBS_CMD_ALLOC_PD, AllocatePd},
      {IB_USER_VERBS_CMD_DEALLOC_PD, FreePd},      {IB_USER_VERBS_CMD_CREATE_AH, CreateAh},
      {IB_USER_VERBS_CMD_DESTROY_AH, DestroyAh},   {IB_USER_VERBS_CMD_REG_MR, Register},
      {IB_USER_VERBS_CMD_DEREG_MR, Deregister},    {IB_USER_VERBS_CMD_CREATE_CQ, CreateCq},
      {IB_USER_VERBS_CMD_DESTROY_CQ, DestroyCq},   {IB_USER_VERBS_CMD_CREATE_QP, CreateQp},
      {IB_USER_VERBS_CMD_MODIFY_QP, ModifyQp},     {IB_USER_VERBS_CMD_QUERY_QP, QueryQp},
      {IB_USER_VERBS_CMD_DESTROY_QP, DestroyQp}};
  const auto found = handlers.find(number);
  return found != handlers.end() ? found->second : nullptr;
}

}  // namespace

Command::Command(std::span<const std::byte> written) {
  const auto header = Read<ib_uverbs_cmd_hdr>(written);
  number_ = header.command & IB_USER_VERBS_CMD_COMMAND_MASK;
  is_extended_ = (header.command & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0;
  body_ = written.subspan(sizeof header);
  // In both forms, a command that has a reply goes on with its address.
  auto* const reply = static_cast<std::byte*>(AsPointer(Read<uint64_t>(body_)));
  size_t reply_bytes = size_t{header.out_words} * 4;
  if (is_extended_) {
    core_request_bytes_ = size_t{header.in_words} * 8;
    core_reply_bytes_ = size_t{header.out_words} * 8;
    const auto rest = Read<ib_uverbs_ex_cmd_hdr>(body_);
    reply_bytes = core_reply_bytes_ + size_t{rest.provider_out_words} * 8;
    body_ = body_.subspan(sizeof rest);
  }
  if (reply_bytes != 0) reply_ = {reply, reply_bytes};
  std::ranges::fill(reply_, std::byte{0});
}

int Execute(Context& context, const Command& command) {
  Handler handler = FindQuery(command.number());
  if (handler == nullptr) {
    handler = FindFirmwareCommand(command.number());
    if (handler == nullptr || (!context.device.efa && handler != GetContext)) return EOPNOTSUPP;
    context.device.AwaitFirmware();
  }
  if (handler == Register || handler == Deregister) return handler(context, command);
  const auto lock = context.device.node.LockForCommand();
  return handler(context, command);
}

}  // namespace weft::efa_model
