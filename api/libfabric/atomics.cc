// The calls of fi_atomic.
#include "api/libfabric/transfer.h"
#include "weft/atomic.h"

namespace weft::fi {
namespace {

// Weft numbers its operations and types as libfabric does.
static_assert(static_cast<int>(AtomicOp::kRead) == FI_ATOMIC_READ);
static_assert(static_cast<int>(AtomicOp::kMaskedSwap) == FI_MSWAP);
static_assert(static_cast<int>(DataType::kDouble) == FI_DOUBLE);

enum class Family { kPlain, kFetch, kCompare };

// Returns the size of an element, or 0 if that family has no such atomic.
size_t ElementSize(Family family, fi_datatype type, fi_op op) {
  if (static_cast<unsigned>(type) > FI_DOUBLE || static_cast<unsigned>(op) > FI_MSWAP) return 0;
  const auto operation = static_cast<AtomicOp>(op);
  const bool valid = IsValid(operation, static_cast<DataType>(type)) &&
                     Compares(operation) == (family == Family::kCompare) &&
                     (operation != AtomicOp::kRead || family == Family::kFetch);
  return valid ? SizeOf(static_cast<DataType>(type)) : 0;
}

struct ElementList {
  const fi_ioc* pieces = nullptr;
  size_t count = 0;

  size_t Elements() const {
    size_t sum = 0;
    for (size_t i = 0; i < count; ++i) sum += std::min(pieces[i].count, kMaxMessageSize);
    return sum;
  }
};

struct Operands {
  Family family;
  fi_datatype type;
  fi_op op;
  ElementList operand;
  ElementList result;
  ElementList compare;
};

ssize_t Post(fid_ep* ep, Operands given, const RemotePieces& remote, const RemoteCall& call) {
  const size_t size = ElementSize(given.family, given.type, given.op);
  if (size == 0) return Refuse(FI_EOPNOTSUPP, "no such atomic; see fi_query_atomic");
  if (given.op == FI_ATOMIC_READ) given.operand = {};
  const Pieces<const void> operand(given.operand.pieces, given.operand.count, size);
  const Pieces<const void> compare(given.compare.pieces, given.compare.count, size);
  const Pieces<void> result(given.result.pieces, given.result.count, size);
  if (std::max(given.operand.Elements(), given.result.Elements()) > kMaxAtomicBytes / size) {
    return Refuse(FI_EMSGSIZE, "too many elements for one atomic; see fi_query_atomic");
  }
  const AtomicRequest request{.op = static_cast<AtomicOp>(given.op),
                              .type = static_cast<DataType>(given.type),
                              .operand = operand.get(),
                              .compare = compare.get(),
                              .result = result.get()};
  return PostRemote(ep, remote, call,
                    [&](auto& library, const Target& target, const auto& options) {
                      return library.Atomic(target, request, options);
                    });
}

ssize_t PostMessage(fid_ep* ep, Family family, const fi_msg_atomic& message, ElementList result,
                    ElementList compare, uint64_t flags) {
  if (const int error = CheckTransmitFlags(flags)) return error;
  if ((flags & FI_TAGGED) != 0) return Refuse(FI_EOPNOTSUPP, "tagged atomics are not supported");
  const ElementList operand{message.msg_iov, message.iov_count};
  const RemotePieces remote(message.rma_iov, message.rma_iov_count,
                            ElementSize(family, message.datatype, message.op));
  return Post(ep, {family, message.datatype, message.op, operand, result, compare}, remote,
              {message.addr, message.context, flags, message.data});
}

fi_ioc One(const void* buffer, size_t count) { return {const_cast<void*>(buffer), count}; }

ssize_t PlainList(fid_ep* ep, const fi_ioc* list, void** /*descriptors*/, size_t count,
                  fi_addr_t peer, uint64_t address, uint64_t key, fi_datatype type, fi_op op,
                  void* context) {
  return Post(ep, {Family::kPlain, type, op, {list, count}}, {address, key},
              {peer, context, TransmitFlags(ep)});
}

ssize_t Plain(fid_ep* ep, const void* buffer, size_t count, void* /*descriptor*/, fi_addr_t peer,
              uint64_t address, uint64_t key, fi_datatype type, fi_op op, void* context) {
  const fi_ioc operand = One(buffer, count);
  return PlainList(ep, &operand, nullptr, 1, peer, address, key, type, op, context);
}

ssize_t PlainMessage(fid_ep* ep, const fi_msg_atomic* message, uint64_t flags) {
  return PostMessage(ep, Family::kPlain, *message, {}, {}, flags);
}

ssize_t InjectAtomic(fid_ep* ep, const void* buffer, size_t count, fi_addr_t peer, uint64_t address,
                     uint64_t key, fi_datatype type, fi_op op) {
  const fi_ioc operand = One(buffer, count);
  return Post(ep, {Family::kPlain, type, op, {&operand, 1}}, {address, key},
              {peer, nullptr, kInjectCall});
}

ssize_t FetchList(fid_ep* ep, const fi_ioc* list, void** /*descriptors*/, size_t count,
                  fi_ioc* results, void** /*result_descriptors*/, size_t result_count,
                  fi_addr_t peer, uint64_t address, uint64_t key, fi_datatype type, fi_op op,
                  void* context) {
  return Post(ep, {Family::kFetch, type, op, {list, count}, {results, result_count}},
              {address, key}, {peer, context, TransmitFlags(ep)});
}

ssize_t Fetch(fid_ep* ep, const void* buffer, size_t count, void* /*descriptor*/, void* into,
              void* /*result_descriptor*/, fi_addr_t peer, uint64_t address, uint64_t key,
              fi_datatype type, fi_op op, void* context) {
  const fi_ioc operand = One(buffer, count);
  fi_ioc result = One(into, count);
  return FetchList(ep, &operand, nullptr, 1, &result, nullptr, 1, peer, address, key, type, op,
                   context);
}

ssize_t FetchMessage(fid_ep* ep, const fi_msg_atomic* message, fi_ioc* results,
                     void** /*result_descriptors*/, size_t result_count, uint64_t flags) {
  return PostMessage(ep, Family::kFetch, *message, {results, result_count}, {}, flags);
}

ssize_t CompareList(fid_ep* ep, const fi_ioc* list, void** /*descriptors*/, size_t count,
                    const fi_ioc* compares, void** /*compare_descriptors*/, size_t compare_count,
                    fi_ioc* results, void** /*result_descriptors*/, size_t result_count,
                    fi_addr_t peer, uint64_t address, uint64_t key, fi_datatype type, fi_op op,
                    void* context) {
  const ElementList result{results, result_count};
  const ElementList compare{compares, compare_count};
  return Post(ep, {Family::kCompare, type, op, {list, count}, result, compare}, {address, key},
              {peer, context, TransmitFlags(ep)});
}

ssize_t Compare(fid_ep* ep, const void* buffer, size_t count, void* /*descriptor*/,
                const void* against, void* /*compare_descriptor*/, void* into,
                void* /*result_descriptor*/, fi_addr_t peer, uint64_t address, uint64_t key,
                fi_datatype type, fi_op op, void* context) {
  const fi_ioc operand = One(buffer, count);
  const fi_ioc compare = One(against, count);
  fi_ioc result = One(into, count);
  return CompareList(ep, &operand, nullptr, 1, &compare, nullptr, 1, &result, nullptr, 1, peer,
                     address, key, type, op, context);
}

ssize_t CompareMessage(fid_ep* ep, const fi_msg_atomic* message, const fi_ioc* compares,
                       void** /*compare_descriptors*/, size_t compare_count, fi_ioc* results,
                       void** /*result_descriptors*/, size_t result_count, uint64_t flags) {
  return PostMessage(ep, Family::kCompare, *message, {results, result_count},
                     {compares, compare_count}, flags);
}

template <Family kFamily>
int Valid(fid_ep* /*ep*/, fi_datatype type, fi_op op, size_t* count) {
  const size_t size = ElementSize(kFamily, type, op);
  if (size == 0) return -FI_EOPNOTSUPP;
  if (count != nullptr) *count = kMaxAtomicBytes / size;
  return 0;
}

constexpr OpsTable<fi_ops_atomic> kAtomicOps({
    .write = Entry<&Plain>::Call,
    .writev = Entry<&PlainList>::Call,
    .writemsg = Entry<&PlainMessage>::Call,
    .inject = Entry<&InjectAtomic>::Call,
    .readwrite = Entry<&Fetch>::Call,
    .readwritev = Entry<&FetchList>::Call,
    .readwritemsg = Entry<&FetchMessage>::Call,
    .compwrite = Entry<&Compare>::Call,
    .compwritev = Entry<&CompareList>::Call,
    .compwritemsg = Entry<&CompareMessage>::Call,
    .writevalid = Valid<Family::kPlain>,
    .readwritevalid = Valid<Family::kFetch>,
    .compwritevalid = Valid<Family::kCompare>,
});

}  // namespace

fi_ops_atomic* AtomicOps() { return kAtomicOps.get(); }

int QueryAtomic(fid_domain* /*domain*/, fi_datatype type, fi_op op, fi_atomic_attr* attributes,
                uint64_t flags) {
  if ((flags & FI_TAGGED) != 0) return -FI_EOPNOTSUPP;
  if (flags != 0 && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
    return RefuseFlags(flags);
  const Family family = flags == 0                 ? Family::kPlain
                        : flags == FI_FETCH_ATOMIC ? Family::kFetch
                                                   : Family::kCompare;
  const size_t size = ElementSize(family, type, op);
  if (size == 0) return -FI_EOPNOTSUPP;
  if (attributes != nullptr) *attributes = {.count = kMaxAtomicBytes / size, .size = size};
  return 0;
}

}  // namespace weft::fi
