// The calls of fi_rma.
#include "api/libfabric/transfer.h"

namespace weft::fi {
namespace {

ssize_t PostRead(fid_ep* ep, const Buffers& into, const RemotePieces& from, RemoteCall call) {
  call.flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);  // A read sends no data.
  return PostRemote(ep, from, call, [&](auto& library, const Target& target, const auto& options) {
    return library.Read(target, into, options);
  });
}

ssize_t PostWrite(fid_ep* ep, const ConstBuffers& from, const RemotePieces& to,
                  const RemoteCall& call) {
  if ((call.flags & FI_INJECT) != 0 && from.single().size() > kMaxInjectBytes) {
    return Refuse(FI_EMSGSIZE, "the write exceeds inject_size");
  }
  return PostRemote(ep, to, call, [&](auto& library, const Target& target, const auto& options) {
    return library.Write(target, from, options);
  });
}

ssize_t Read(fid_ep* ep, void* buffer, size_t size, void* /*descriptor*/, fi_addr_t peer,
             uint64_t address, uint64_t key, void* context) {
  return PostRead(ep, {buffer, size}, {address, key}, {peer, context, TransmitFlags(ep)});
}

ssize_t ReadList(fid_ep* ep, const iovec* list, void** /*descriptors*/, size_t count,
                 fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
  return PostRead(ep, Pieces<void>(list, count).get(), {address, key},
                  {peer, context, TransmitFlags(ep)});
}

ssize_t ReadMessage(fid_ep* ep, const fi_msg_rma* message, uint64_t flags) {
  if (const int error = CheckTransmitFlags(flags)) return error;
  return PostRead(ep, Pieces<void>(message->msg_iov, message->iov_count).get(),
                  {message->rma_iov, message->rma_iov_count},
                  {message->addr, message->context, flags});
}

ssize_t Write(fid_ep* ep, const void* buffer, size_t size, void* /*descriptor*/, fi_addr_t peer,
              uint64_t address, uint64_t key, void* context) {
  return PostWrite(ep, {buffer, size}, {address, key}, {peer, context, TransmitFlags(ep)});
}

ssize_t WriteList(fid_ep* ep, const iovec* list, void** /*descriptors*/, size_t count,
                  fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
  return PostWrite(ep, Pieces<const void>(list, count).get(), {address, key},
                   {peer, context, TransmitFlags(ep)});
}

ssize_t WriteMessage(fid_ep* ep, const fi_msg_rma* message, uint64_t flags) {
  if (const int error = CheckTransmitFlags(flags)) return error;
  return PostWrite(ep, Pieces<const void>(message->msg_iov, message->iov_count).get(),
                   {message->rma_iov, message->rma_iov_count},
                   {message->addr, message->context, flags, message->data});
}

ssize_t InjectWrite(fid_ep* ep, const void* buffer, size_t size, fi_addr_t peer, uint64_t address,
                    uint64_t key) {
  return PostWrite(ep, {buffer, size}, {address, key}, {peer, nullptr, kInjectCall});
}

ssize_t WriteData(fid_ep* ep, const void* buffer, size_t size, void* /*descriptor*/, uint64_t data,
                  fi_addr_t peer, uint64_t address, uint64_t key, void* context) {
  return PostWrite(ep, {buffer, size}, {address, key},
                   {peer, context, TransmitFlags(ep) | FI_REMOTE_CQ_DATA, data});
}

ssize_t InjectWriteData(fid_ep* ep, const void* buffer, size_t size, uint64_t data, fi_addr_t peer,
                        uint64_t address, uint64_t key) {
  return PostWrite(ep, {buffer, size}, {address, key},
                   {peer, nullptr, kInjectCall | FI_REMOTE_CQ_DATA, data});
}

constexpr OpsTable<fi_ops_rma> kRmaOps({
    .read = Entry<&Read>::Call,
    .readv = Entry<&ReadList>::Call,
    .readmsg = Entry<&ReadMessage>::Call,
    .write = Entry<&Write>::Call,
    .writev = Entry<&WriteList>::Call,
    .writemsg = Entry<&WriteMessage>::Call,
    .inject = Entry<&InjectWrite>::Call,
    .writedata = Entry<&WriteData>::Call,
    .injectdata = Entry<&InjectWriteData>::Call,
});

}  // namespace

fi_ops_rma* RmaOps() { return kRmaOps.get(); }

}  // namespace weft::fi
