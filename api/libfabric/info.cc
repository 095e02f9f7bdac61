#include "api/libfabric/info.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>
#include <optional>
#include <string>
#include <utility>

#include "api/libfabric/address.h"
#include "api/libfabric/domain.h"
#include "api/libfabric/errors.h"
#include "api/libfabric/fabric.h"
#include "api/libfabric/listener.h"
#include "api/libfabric/newer_abi.h"
#include "api/libfabric/provider.h"

namespace weft::fi {
namespace {

// The core sets this flag of fi_getinfo when ofi_rxm or ofi_rxd looks for a provider to run on.
constexpr uint64_t kAskedByUtilityProvider = uint64_t{1} << 59;

constexpr uint32_t kProtocol = FI_PROV_SPECIFIC | 0x5746;
constexpr uint32_t kProtocolVersion = 1;
constexpr uint64_t kUnstructuredTag = 0xaaaaaaaaaaaaaaaa;
// Only quotas limit the number of objects, so a program that asks for more gets more.
constexpr size_t kSuggestedObjects = 256;
constexpr size_t kSuggestedRegistrations = 65536;

constexpr uint64_t kMessageKinds = FI_MSG | FI_TAGGED;
constexpr uint64_t kMemoryKinds = FI_RMA | FI_ATOMIC;
constexpr uint64_t kKinds = kMessageKinds | kMemoryKinds;
constexpr uint64_t kMessageModifiers = FI_SEND | FI_RECV;
constexpr uint64_t kRemoteModifiers = FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr uint64_t kMemoryModifiers = FI_READ | FI_WRITE | kRemoteModifiers;
constexpr uint64_t kDomainCapabilities = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr uint64_t kTransmitCapabilities =
    kKinds | FI_SEND | FI_READ | FI_WRITE | FI_TRIGGER | FI_FENCE;
constexpr uint64_t kReceiveCapabilities = kKinds | FI_RECV | kRemoteModifiers | FI_TRIGGER |
                                          FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE |
                                          FI_SOURCE_ERR | FI_RMA_EVENT;
constexpr uint64_t kConnectionlessOnly =
    FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_AV_USER_ID;

constexpr uint64_t kDefaultOrder = FI_ORDER_SAS | FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR |
                                   FI_ORDER_WAW | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW |
                                   FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR |
                                   FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW;
constexpr uint64_t kStrictOrder = kDefaultOrder | FI_ORDER_SAR | FI_ORDER_SAW;

// A program may leave out any part of its hints.
template <typename Attributes>
const Attributes& OrEmpty(const Attributes* attributes) {
  static constexpr Attributes kEmpty{};
  return attributes != nullptr ? *attributes : kEmpty;
}

template <typename Value>
Value Or(Value asked, Value fallback) {
  return asked != Value{} ? asked : fallback;
}

constexpr bool Within(uint64_t asked, uint64_t offered) { return (asked & ~offered) == 0; }

uint64_t OfferedCapabilities(fi_ep_type type) {
  constexpr uint64_t kAll =
      kTransmitCapabilities | kReceiveCapabilities | kDomainCapabilities | kConnectionlessOnly;
  return type == FI_EP_MSG ? kAll & ~kConnectionlessOnly : kAll;
}

uint64_t AskedCapabilities(const fi_info& hints) {
  return hints.caps | OrEmpty(hints.tx_attr).caps | OrEmpty(hints.rx_attr).caps;
}

bool AllMet(std::initializer_list<std::pair<bool, const char*>> conditions) {
  for (const auto& [met, field] : conditions) {
    if (!met) {
      LogInfo(std::string("cannot offer the ") + field + " that was asked for");
      return false;
    }
  }
  return true;
}

uint64_t CapabilitiesFor(const fi_info& hints, fi_ep_type type) {
  // The modifiers of one side must not take away what the endpoint's capabilities imply.
  const uint64_t implied = hints.caps != 0 ? CompleteCapabilities(hints.caps, type) : 0;
  return CompleteCapabilities(implied | AskedCapabilities(hints), type);
}

// libfabric has one limit for the remote ranges of RMA and of atomics.
size_t MostRemoteRanges(uint64_t capabilities) {
  return (capabilities & FI_ATOMIC) != 0 ? kMaxAtomicRanges : kMaxListLength;
}

bool MeetsEndpoint(const fi_info& hints, fi_ep_type type) {
  const fi_ep_attr& ep = OrEmpty(hints.ep_attr);
  const fi_tx_attr& tx = OrEmpty(hints.tx_attr);
  const fi_rx_attr& rx = OrEmpty(hints.rx_attr);
  const uint64_t asked = AskedCapabilities(hints);
  return AllMet({
      {Within(asked, OfferedCapabilities(type)), "caps"},
      {(asked & (FI_SOURCE | FI_SOURCE_ERR)) != FI_SOURCE_ERR, "FI_SOURCE_ERR without FI_SOURCE"},
      {Or(hints.addr_format, kAddressFormat) == kAddressFormat, "addr_format"},
      {Or(ep.protocol, kProtocol) == kProtocol, "protocol"},
      {ep.protocol_version <= kProtocolVersion, "protocol_version"},
      {ep.max_msg_size <= kMaxMessageSize, "max_msg_size"},
      {ep.tx_ctx_cnt <= 1 && ep.rx_ctx_cnt <= 1, "shared or scalable contexts"},
      {Within(tx.op_flags, kTransmitDefaults), "tx_attr->op_flags"},
      {Within(rx.op_flags, kReceiveDefaults), "rx_attr->op_flags"},
      {Within(tx.msg_order | rx.msg_order, kStrictOrder), "msg_order"},
      {(tx.comp_order | rx.comp_order) == FI_ORDER_NONE, "comp_order"},
      {tx.inject_size <= kMaxInjectBytes, "inject_size"},
      {std::max(tx.size, rx.size) <= kMaxQueueSize, "queue size"},
      {std::max(tx.iov_limit, rx.iov_limit) <= kMaxListLength, "iov_limit"},
      {tx.rma_iov_limit <= MostRemoteRanges(CapabilitiesFor(hints, type)), "rma_iov_limit"},
  });
}

bool MeetsDomain(const fi_info& hints, uint32_t version) {
  if (hints.domain_attr == nullptr) return true;
  const fi_domain_attr& domain = *hints.domain_attr;
  const auto& newer = reinterpret_cast<const NewerDomainAttributes&>(domain);
  const bool has_keys = version >= FI_VERSION(1, 5);
  const bool has_key_count = fi_version() >= NewerDomainAttributes::kAuthKeysSince;
  const bool has_groups = fi_version() >= NewerDomainAttributes::kGroupsSince;
  return AllMet({
      {domain.threading <= FI_THREAD_ENDPOINT, "threading"},
      {domain.mr_key_size <= sizeof(uint64_t), "mr_key_size"},
      {domain.cq_data_size <= sizeof(uint64_t), "cq_data_size"},
      {domain.max_ep_tx_ctx <= 1 && domain.max_ep_rx_ctx <= 1, "scalable endpoints"},
      {domain.max_ep_stx_ctx == 0 && domain.max_ep_srx_ctx == 0, "shared contexts"},
      {domain.mr_iov_limit <= 1, "mr_iov_limit"},
      {Within(domain.caps, kDomainCapabilities | FI_AV_USER_ID | FI_DIRECTED_RECV), "domain caps"},
      {domain.max_err_data <= kMaxErrorData, "max_err_data"},
      {!has_keys || domain.auth_key_size + OrEmpty(hints.ep_attr).auth_key_size == 0, "auth_key"},
      {!has_key_count || newer.max_ep_auth_key <= 1, "max_ep_auth_key"},
      {!has_groups || newer.max_group_id == 0, "max_group_id"},
  });
}

// The provider needs no mode bit. The two modes of versions before 1.5 are kept when asked for.
int RegistrationMode(int asked, uint32_t version) {
  if (asked == FI_MR_BASIC || asked == FI_MR_SCALABLE) return asked;
  return version < FI_VERSION(1, 5) ? FI_MR_SCALABLE : 0;
}

void FillEndpoint(fi_info& info, const fi_info& hints, fi_ep_type type,
                  const ProviderSettings& settings) {
  const fi_tx_attr& tx = OrEmpty(hints.tx_attr);
  const fi_rx_attr& rx = OrEmpty(hints.rx_attr);
  const bool strict = NeedsStrictOrder(hints);
  const uint64_t order = strict ? kStrictOrder : kDefaultOrder;
  const size_t ordered_size = strict ? SIZE_MAX : kMaxOrderedBytes;
  const auto narrowed = [&](uint64_t asked, uint64_t side) {
    return info.caps & side & (asked == 0 ? side : CompleteCapabilities(asked, type));
  };

  info.caps = CapabilitiesFor(hints, type);
  info.addr_format = kAddressFormat;
  *info.tx_attr = {.caps = narrowed(tx.caps, kTransmitCapabilities),
                   .op_flags = tx.op_flags,
                   .msg_order = order,
                   .inject_size = kMaxInjectBytes,
                   .size = Or(tx.size, settings.tx_size),
                   .iov_limit = kMaxListLength,
                   .rma_iov_limit = MostRemoteRanges(info.caps),
                   .tclass = tx.tclass};
  *info.rx_attr = {.caps = narrowed(rx.caps, kReceiveCapabilities),
                   .op_flags = rx.op_flags,
                   .msg_order = order,
                   .total_buffered_recv = rx.total_buffered_recv,
                   .size = Or(rx.size, settings.rx_size),
                   .iov_limit = kMaxListLength};
  *info.ep_attr = {.type = type,
                   .protocol = kProtocol,
                   .protocol_version = kProtocolVersion,
                   .max_msg_size = kMaxMessageSize,
                   .max_order_raw_size = ordered_size,
                   .max_order_war_size = ordered_size,
                   .max_order_waw_size = ordered_size,
                   .mem_tag_format = Or(OrEmpty(hints.ep_attr).mem_tag_format, kUnstructuredTag),
                   .tx_ctx_cnt = 1,
                   .rx_ctx_cnt = 1};
}

void FillDomain(fi_domain_attr& domain, const fi_info& hints, uint32_t version) {
  const fi_domain_attr& asked = OrEmpty(hints.domain_attr);
  // A program that counts its peers' accesses tends to expect them while it looks elsewhere.
  const bool is_passive = (AskedCapabilities(hints) & FI_RMA_EVENT) != 0;
  domain = {
      .threading = Or(asked.threading, FI_THREAD_DOMAIN),
      .control_progress = Or(asked.control_progress, FI_PROGRESS_AUTO),
      .data_progress = Or(asked.data_progress, is_passive ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL),
      .resource_mgmt = Or(asked.resource_mgmt, FI_RM_ENABLED),
      .av_type = Or(asked.av_type, FI_AV_TABLE),
      .mr_mode = RegistrationMode(asked.mr_mode, version),
      .mr_key_size = sizeof(uint64_t),
      .cq_data_size = sizeof(uint64_t),
      .cq_cnt = std::max(asked.cq_cnt, kSuggestedObjects),
      .ep_cnt = std::max(asked.ep_cnt, kSuggestedObjects),
      .tx_ctx_cnt = std::max(asked.tx_ctx_cnt, kSuggestedObjects),
      .rx_ctx_cnt = std::max(asked.rx_ctx_cnt, kSuggestedObjects),
      .max_ep_tx_ctx = 1,
      .max_ep_rx_ctx = 1,
      .cntr_cnt = std::max(asked.cntr_cnt, kSuggestedObjects),
      .mr_iov_limit = 1,
      .caps = kDomainCapabilities | asked.caps,
      .max_err_data = kMaxErrorData,
      .mr_cnt = std::max(asked.mr_cnt, kSuggestedRegistrations),
      .tclass = asked.tclass};
  if (fi_version() >= NewerDomainAttributes::kCounterLimitsSince) {
    auto& newer = reinterpret_cast<NewerDomainAttributes&>(domain);
    newer.max_cntr_value = newer.max_err_cntr_value = UINT64_MAX;
  }
}

// What all entries of one answer have in common.
struct Place {
  std::string domain_name;
  std::string fabric_name;
  Address source;
  std::optional<Address> destination;
};

Result<Address> HintedAddress(const void* bytes, size_t size) {
  if (size == Address::kSize) return LoadAddress(bytes);
  return Status(ErrorCode::kInvalidArgument, "the hints hold an address of another provider");
}

Status FindAddresses(const char* node, const char* service, uint64_t flags, const fi_info& hints,
                     Place& place) {
  const bool named = node != nullptr || service != nullptr;
  const bool names_source = (flags & FI_SOURCE) != 0;
  if (names_source && !named) {
    return {ErrorCode::kInvalidArgument, "FI_SOURCE needs a node or a service"};
  }
  const Result<Address> source = names_source ? ParseAddress(node, service, flags)
                                 : hints.src_addr != nullptr
                                     ? HintedAddress(hints.src_addr, hints.src_addrlen)
                                     : ParseAddress(nullptr, nullptr, flags);
  if (!source.ok()) return source.status();
  place.source = *source;

  const bool names_destination = named && !names_source;
  if (!names_destination && hints.dest_addr == nullptr) return {};
  const Result<Address> destination = names_destination
                                          ? ParseAddress(node, service, flags)
                                          : HintedAddress(hints.dest_addr, hints.dest_addrlen);
  if (destination.ok()) place.destination = *destination;
  return destination.status();
}

// Attaches for a moment, which shows that the gateway is there and lets us in.
Status FindDomain(const fi_info& hints, AttachOptions options, Place& place) {
  const fi_domain_attr& asked = OrEmpty(hints.domain_attr);
  if (asked.name != nullptr) options.domain = asked.name;
  Listed<FiDomain>::Find([&](FiDomain* open) {
    if (open == asked.domain) options.domain = open->library().name();
    return open == asked.domain;
  });
  options.timeout = Timeout::zero();
  const Result<weft::Domain> domain = weft::Domain::Attach(options);
  if (!domain.ok()) return domain.status();
  place.domain_name = domain->name();
  place.fabric_name = place.domain_name.substr(0, place.domain_name.find('/'));
  return {};
}

char* Duplicate(const std::string& text) {
  char* copy = strdup(text.c_str());
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

void FillPlace(fi_info& info, const fi_info& hints, const Place& place) {
  SetAddress(place.source, info.src_addr, info.src_addrlen);
  if (place.destination) SetAddress(*place.destination, info.dest_addr, info.dest_addrlen);
  if (Listener::FromHandle(hints.handle) != nullptr) info.handle = hints.handle;
  info.domain_attr->name = Duplicate(place.domain_name);
  info.domain_attr->domain = Or<fid_domain*>(OrEmpty(hints.domain_attr).domain,
                                             Listed<FiDomain>::Find([&](FiDomain* open) {
                                               return open->library().name() == place.domain_name;
                                             }));
  info.fabric_attr->name = Duplicate(place.fabric_name);
  info.fabric_attr->fabric = Or<fid_fabric*>(
      OrEmpty(hints.fabric_attr).fabric,
      Listed<Fabric>::Find([&](Fabric* open) { return open->name() == place.fabric_name; }));
}

}  // namespace

Info CopyInfo(const fi_info* info) {
  Info copy(fi_dupinfo(info));
  if (copy == nullptr) throw std::bad_alloc();
  return copy;
}

void SetAddress(const Address& address, void*& field, size_t& size) {
  void* bytes = std::malloc(Address::kSize);
  if (bytes == nullptr) throw std::bad_alloc();
  std::memcpy(bytes, address.bytes.data(), Address::kSize);
  std::free(std::exchange(field, bytes));
  size = Address::kSize;
}

uint64_t CompleteCapabilities(uint64_t capabilities, fi_ep_type type) {
  // FI_SOURCE_ERR turns successes into errors, so only those who ask get it.
  if (capabilities == 0) return OfferedCapabilities(type) & ~FI_SOURCE_ERR;
  const auto has = [&](uint64_t bits) { return (capabilities & bits) != 0; };
  if (!has(kKinds)) {
    if (has(kMessageModifiers)) capabilities |= kMessageKinds;
    if (has(kMemoryModifiers)) capabilities |= kMemoryKinds;
    if (!has(kKinds)) capabilities |= kKinds;
  }
  if (has(kMessageKinds) && !has(kMessageModifiers)) capabilities |= kMessageModifiers;
  if (has(kMemoryKinds) && !has(kMemoryModifiers)) capabilities |= kMemoryModifiers;
  // These secondary capabilities cost nothing until they are used.
  capabilities |= kDomainCapabilities | FI_TRIGGER | FI_FENCE;
  if (has(FI_RECV)) capabilities |= FI_MULTI_RECV | FI_SOURCE;
  if (has(kRemoteModifiers)) capabilities |= FI_RMA_EVENT;
  return capabilities & OfferedCapabilities(type);
}

bool IsOffered(const fi_info& info) {
  const fi_ep_type type = OrEmpty(info.ep_attr).type;
  return AllMet({{type == FI_EP_RDM || type == FI_EP_MSG || type == FI_EP_DGRAM, "type"}}) &&
         MeetsEndpoint(info, type);
}

bool NeedsStrictOrder(const fi_info& info) {
  const fi_ep_attr& ep = OrEmpty(info.ep_attr);
  return !Within(OrEmpty(info.tx_attr).msg_order | OrEmpty(info.rx_attr).msg_order,
                 kDefaultOrder) ||
         std::max({ep.max_order_raw_size, ep.max_order_war_size, ep.max_order_waw_size}) >
             kMaxOrderedBytes;
}

int GetInfo(uint32_t version, const char* node, const char* service, uint64_t flags,
            const fi_info* given, fi_info** result) {
  // Weft has reliable datagrams of its own. A layer on top would only be slower.
  if ((flags & kAskedByUtilityProvider) != 0) return -FI_ENODATA;
  const fi_info& hints = OrEmpty(given);
  std::vector<fi_ep_type> types;
  for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM}) {
    if (Or(OrEmpty(hints.ep_attr).type, type) == type && MeetsEndpoint(hints, type)) {
      types.push_back(type);
    }
  }
  if (types.empty() || !MeetsDomain(hints, version)) return -FI_ENODATA;

  const ProviderSettings settings = ProviderSettings::Read();
  Place place;
  Status status = FindDomain(hints, settings.attach, place);
  if (status.ok()) status = FindAddresses(node, service, flags, hints, place);
  if (!status.ok()) return Refuse(FI_ENODATA, status.message());
  const char* fabric_name = OrEmpty(hints.fabric_attr).name;
  if (!AllMet({{fabric_name == nullptr || fabric_name == place.fabric_name, "fabric name"}})) {
    return -FI_ENODATA;
  }

  Info list;
  for (auto type = types.rbegin(); type != types.rend(); ++type) {
    Info info = CopyInfo(nullptr);
    FillEndpoint(*info, hints, *type, settings);
    FillDomain(*info->domain_attr, hints, version);
    FillPlace(*info, hints, place);
    info->next = list.release();
    list = std::move(info);
  }
  *result = list.release();
  return 0;
}

}  // namespace weft::fi
