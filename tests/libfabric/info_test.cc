// fi_getinfo(3), and the life of the objects that are opened from its answer.

#include <rdma/fi_collective.h>

#include <cstring>
#include <map>
#include <set>

#include "tests/libfabric/fixture.h"

namespace weft::testing {
namespace {

constexpr uint64_t kPrimary = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV;
constexpr uint64_t kTransmitOnly = FI_SEND | FI_READ | FI_WRITE | FI_FENCE;
constexpr uint64_t kReceiveOnly = FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV |
                                  FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT;

using Change = std::function<void(fi_info&)>;

class GetInfo : public Provider {
 protected:
  // Null for -FI_ENODATA.
  static Info Ask(const Change& change, uint32_t version = kVersion, const char* node = nullptr,
                  const char* service = nullptr, uint64_t flags = 0) {
    const Info hints = Hints();
    if (change) change(*hints);
    fi_info* found = nullptr;
    const int result = fi_getinfo(version, node, service, flags, hints.get(), &found);
    EXPECT_EQ(result, found == nullptr ? -FI_ENODATA : 0);
    return Info(found);
  }

  static Info Get(const Change& change = {}, uint32_t version = kVersion) {
    Info info = Ask(change, version);
    if (info == nullptr) Check(-FI_ENODATA, "fi_getinfo");
    return info;
  }
};

TEST_F(GetInfo, WithoutHintsOffersEachTypeAndDemandsNothing) {
  fi_info* found = nullptr;
  ASSERT_EQ(fi_getinfo(kVersion, nullptr, nullptr, 0, nullptr, &found), 0);
  const Info all(found);
  std::set<fi_ep_type> types;
  for (const fi_info* info = found; info != nullptr; info = info->next) {
    types.insert(info->ep_attr->type);
    EXPECT_STREQ(info->fabric_attr->prov_name, "weft");
    EXPECT_EQ(info->fabric_attr->api_version, kVersion);
    EXPECT_EQ(info->mode | info->tx_attr->mode | info->rx_attr->mode, 0);
    EXPECT_EQ(info->caps & (FI_HMEM | FI_MULTICAST | FI_COLLECTIVE | FI_NAMED_RX_CTX), 0);
    EXPECT_EQ((info->tx_attr->caps | info->rx_attr->caps) & ~info->caps, 0);
    EXPECT_EQ(info->tx_attr->caps & kReceiveOnly, 0);
    EXPECT_EQ(info->rx_attr->caps & kTransmitOnly, 0);
    EXPECT_EQ(info->domain_attr->caps, FI_LOCAL_COMM | FI_REMOTE_COMM);
    EXPECT_EQ(info->domain_attr->cq_data_size, 8);
    EXPECT_NE(info->src_addr, nullptr);
    EXPECT_EQ(info->dest_addr, nullptr);
  }
  EXPECT_EQ(types, std::set({FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM}));
}

TEST_F(GetInfo, GivesOnlyThePrimaryCapabilitiesAskedFor) {
  for (uint64_t caps = kPrimary; caps != 0; caps = (caps - 1) & kPrimary) {
    if ((caps & FI_DIRECTED_RECV) != 0 && (caps & (FI_MSG | FI_TAGGED)) == 0) continue;
    const Info all = Get([&](fi_info& hints) { hints.caps = caps; });
    for (const fi_info* info = all.get(); info != nullptr; info = info->next) {
      EXPECT_EQ(info->caps & kPrimary, caps);
      EXPECT_EQ(info->tx_attr->caps & kPrimary, caps & ~FI_DIRECTED_RECV);
      EXPECT_EQ(info->rx_attr->caps & kPrimary, caps);
    }
  }
}

TEST_F(GetInfo, ModifiersNarrowACapabilityAndDefaultToAll) {
  constexpr uint64_t kRma = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
  const auto modifiers = [](uint64_t caps) {
    return Get([&](fi_info& hints) { hints.caps = caps; })->caps & (kRma | FI_SEND | FI_RECV);
  };
  EXPECT_EQ(modifiers(FI_MSG), FI_SEND | FI_RECV);
  EXPECT_EQ(modifiers(FI_TAGGED | FI_SEND), FI_SEND);
  EXPECT_EQ(modifiers(FI_RMA), kRma);
  EXPECT_EQ(modifiers(FI_RMA | FI_READ), FI_READ);
}

TEST_F(GetInfo, RefusesWhatItCannotDo) {
  const Info most = Get();
  const std::map<std::string, Change> demands = {
      {"hmem", [](fi_info& h) { h.caps = FI_MSG | FI_HMEM; }},
      {"multicast", [](fi_info& h) { h.caps = FI_MSG | FI_MULTICAST; }},
      {"collectives", [](fi_info& h) { h.caps = FI_COLLECTIVE; }},
      {"transmit caps", [](fi_info& h) { h.tx_attr->caps = FI_MSG | FI_HMEM; }},
      {"shared av", [](fi_info& h) { h.domain_attr->caps = FI_SHARED_AV; }},
      {"type", [](fi_info& h) { h.ep_attr->type = FI_EP_SOCK_STREAM; }},
      {"protocol", [](fi_info& h) { h.ep_attr->protocol = FI_PROTO_IWARP; }},
      {"address format", [](fi_info& h) { h.addr_format = FI_ADDR_PSMX2; }},
      {"fabric", [](fi_info& h) { h.fabric_attr->name = strdup("absent"); }},
      {"domain", [](fi_info& h) { h.domain_attr->name = strdup("absent"); }},
      {"contexts", [](fi_info& h) { h.ep_attr->tx_ctx_cnt = 2; }},
      {"data", [](fi_info& h) { h.domain_attr->cq_data_size = 9; }},
      {"inject", [&](fi_info& h) { h.tx_attr->inject_size = most->tx_attr->inject_size + 1; }},
      {"send list", [&](fi_info& h) { h.tx_attr->iov_limit = most->tx_attr->iov_limit + 1; }},
      {"receive list", [&](fi_info& h) { h.rx_attr->iov_limit = most->rx_attr->iov_limit + 1; }},
      {"list of atomics", [](fi_info& h) { h.tx_attr->rma_iov_limit = 5; }},
      {"send queue", [](fi_info& h) { h.tx_attr->size = size_t{1} << 40; }},
      {"receive queue", [](fi_info& h) { h.rx_attr->size = size_t{1} << 40; }},
  };
  for (const auto& [name, demand] : demands) EXPECT_EQ(Ask(demand), nullptr) << name;
}

TEST_F(GetInfo, TakesItsOwnAnswerAsHints) {
  const Info all = Get();
  for (const fi_info* info = all.get(); info != nullptr; info = info->next) {
    fi_info* found = nullptr;
    ASSERT_EQ(fi_getinfo(kVersion, nullptr, nullptr, 0, info, &found), 0);
    const Info again(found);
    EXPECT_EQ(again->caps, info->caps);
    EXPECT_EQ(again->ep_attr->type, info->ep_attr->type);
  }
}

TEST_F(GetInfo, ClearsTheModesThatItDoesNotNeed) {
  const Info info = Get([](fi_info& hints) {
    hints.mode = ~uint64_t{0};
    hints.domain_attr->mode = FI_RESTRICTED_COMP;
    hints.domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_RAW | FI_MR_ENDPOINT | FI_MR_MMU_NOTIFY;
  });
  EXPECT_EQ(info->mode | info->tx_attr->mode | info->rx_attr->mode | info->domain_attr->mode, 0);
  EXPECT_EQ(info->domain_attr->mr_mode, 0);
}

TEST_F(GetInfo, ReturnsTheChoicesOfTheHints) {
  for (const fi_progress progress : {FI_PROGRESS_AUTO, FI_PROGRESS_MANUAL}) {
    for (const fi_threading threading : {FI_THREAD_SAFE, FI_THREAD_DOMAIN, FI_THREAD_COMPLETION}) {
      const fi_av_type av_type = progress == FI_PROGRESS_AUTO ? FI_AV_MAP : FI_AV_TABLE;
      const Info info = Get([&](fi_info& hints) {
        hints.domain_attr->data_progress = hints.domain_attr->control_progress = progress;
        hints.domain_attr->threading = threading;
        hints.domain_attr->av_type = av_type;
        hints.tx_attr->op_flags = FI_DELIVERY_COMPLETE;
        hints.rx_attr->op_flags = FI_COMPLETION;
        hints.tx_attr->size = hints.rx_attr->size = 4000;
      });
      EXPECT_EQ(info->domain_attr->data_progress, progress);
      EXPECT_EQ(info->domain_attr->control_progress, progress);
      EXPECT_EQ(info->domain_attr->threading, threading);
      EXPECT_EQ(info->domain_attr->av_type, av_type);
      EXPECT_EQ(info->tx_attr->op_flags, FI_DELIVERY_COMPLETE);
      EXPECT_EQ(info->rx_attr->op_flags, FI_COMPLETION);
      EXPECT_GE(std::min(info->tx_attr->size, info->rx_attr->size), 4000);
    }
  }
}

TEST_F(GetInfo, AnOrderOfRmaComesWithItsSize) {
  constexpr uint64_t kOrder = FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW;
  const Info info = Get([](fi_info& hints) {
    hints.caps = FI_RMA;
    hints.tx_attr->msg_order = hints.rx_attr->msg_order = kOrder;
  });
  EXPECT_EQ(info->tx_attr->msg_order & info->rx_attr->msg_order & kOrder, kOrder);
  EXPECT_GT(info->ep_attr->max_order_raw_size, 0);
  EXPECT_GT(info->ep_attr->max_order_war_size, 0);
  EXPECT_GT(info->ep_attr->max_order_waw_size, 0);
}

TEST_F(GetInfo, SpeaksEachVersionOfTheApi) {
  for (const uint32_t version : {uint32_t{FI_VERSION(1, 0)}, uint32_t{FI_VERSION(1, 4)},
                                 uint32_t{FI_VERSION(1, 5)}, kVersion, fi_version()}) {
    SCOPED_TRACE(version);
    const auto mode_for = [&](int mode) {
      const Change change = [&](fi_info& hints) {
        hints.caps = FI_RMA;
        hints.domain_attr->mr_mode = mode;
      };
      return Get(change, version)->domain_attr->mr_mode;
    };
    EXPECT_EQ(Get({}, version)->fabric_attr->api_version, version);
    EXPECT_EQ(mode_for(FI_MR_BASIC), FI_MR_BASIC);
    EXPECT_EQ(mode_for(FI_MR_SCALABLE), FI_MR_SCALABLE);
    EXPECT_EQ(mode_for(FI_MR_UNSPEC), version < FI_VERSION(1, 5) ? FI_MR_SCALABLE : 0);
  }
}

TEST_F(GetInfo, NodeAndServiceNameTheSourceOrTheDestination) {
  const std::pair<const char*, const char*> places[] = {
      {"localhost", nullptr}, {nullptr, "9228"}, {"127.0.0.1", "9228"}};
  for (const auto& [node, service] : places) {
    const Info info = Ask({}, kVersion, node, service, FI_SOURCE);
    ASSERT_NE(info, nullptr);
    EXPECT_TRUE(info->src_addr != nullptr && info->src_addrlen > 0);
    EXPECT_EQ(info->dest_addr, nullptr);
  }
  const Info info = Ask({}, kVersion, "127.0.0.1", "9228", FI_NUMERICHOST);
  ASSERT_NE(info, nullptr);
  EXPECT_TRUE(info->src_addr != nullptr && info->src_addrlen > 0);
  EXPECT_TRUE(info->dest_addr != nullptr && info->dest_addrlen > 0);
  EXPECT_EQ(Ask({}, kVersion, "localhost", "9228", FI_NUMERICHOST), nullptr);
  EXPECT_EQ(Ask({}, kVersion, nullptr, nullptr, FI_SOURCE), nullptr);
}

TEST_F(GetInfo, KeepsTheDestinationOfTheHints) {
  Pair();
  const Bytes name = Party::NameOf(&b().ep->fid);
  const Info info = Get([&](fi_info& hints) {
    hints.addr_format = b().info->addr_format;
    hints.dest_addr = std::memcpy(std::malloc(name.size()), name.data(), name.size());
    hints.dest_addrlen = name.size();
  });
  const auto* kept = static_cast<const uint8_t*>(info->dest_addr);
  EXPECT_EQ(Bytes(kept, kept + info->dest_addrlen), name);
}

TEST_F(GetInfo, WithoutAGatewayOnlyDescribesTheProvider) {
  const ScratchDirectory empty;
  setenv("FI_WEFT_SOCKET", (empty / "weft.sock").c_str(), 1);
  EXPECT_EQ(Ask({}), nullptr);
  const Info info = Ask({}, kVersion, nullptr, nullptr, FI_PROV_ATTR_ONLY);
  ASSERT_NE(info, nullptr);
  EXPECT_NE(info->fabric_attr->prov_version, 0);
}

// A table is its size followed by pointers to functions.
template <typename Table>
void ExpectComplete(const Table* table) {
  SCOPED_TRACE(typeid(Table).name());
  ASSERT_NE(table, nullptr);
  ASSERT_GE(table->size, sizeof(Table));
  std::vector<void*> words(table->size / sizeof(void*));
  std::memcpy(words.data(), table, table->size);
  for (size_t i = 1; i < words.size(); ++i) EXPECT_NE(words[i], nullptr) << "entry " << i;
}

template <typename... Objects>
void ExpectTablesComplete(const Objects*... objects) {
  ((ExpectComplete(objects->fid.ops), ExpectComplete(objects->ops)), ...);
}

WEFT_ROUTED_SUITE(Objects, kAllRoutes);

TEST_P(Objects, NoTableHasANullEntry) {
  Pair();
  Party& party = b();
  fi_poll_attr poll_attributes{};
  fid_poll* poll_set = nullptr;
  ASSERT_EQ(fi_poll_open(party.domain, &poll_attributes, &poll_set), 0);
  party.Own(&poll_set->fid);
  ExpectTablesComplete(party.fabric, party.domain, party.eq, party.tx, party.ep, poll_set,
                       party.OpenAddresses({}), party.OpenCounter(), party.OpenWaitSet(FI_WAIT_FD));
  ExpectComplete(party.domain->mr);
  ExpectComplete(party.Expose(&poll_attributes, 1).mr->fid.ops);
  ExpectComplete(party.ep->cm);
  ExpectComplete(party.ep->msg);
  ExpectComplete(party.ep->tagged);
  ExpectComplete(party.ep->rma);
  ExpectComplete(party.ep->atomic);
  ExpectComplete(party.ep->collective);
  if (party.pep == nullptr) return;
  ExpectTablesComplete(party.pep);
  ExpectComplete(party.pep->cm);
}

TEST_P(Objects, WhatIsNotOfferedSaysSo) {
  Pair();
  fid_ep* endpoint = nullptr;
  fid_stx* shared = nullptr;
  fid_mc* group = nullptr;
  void* extension = nullptr;
  EXPECT_EQ(fi_scalable_ep(a().domain, a().info.get(), &endpoint, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_stx_context(a().domain, a().info->tx_attr, &shared, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_srx_context(a().domain, a().info->rx_attr, &endpoint, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_tx_context(a().ep, 0, nullptr, &endpoint, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_join(a().ep, a().info->src_addr, 0, &group, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_barrier(a().ep, 0, nullptr), -FI_ENOSYS);
  EXPECT_EQ(fi_open_ops(&a().domain->fid, "absent", 0, &extension, nullptr), -FI_ENOSYS);
  size_t value = 0;
  size_t size = sizeof(value);
  EXPECT_EQ(fi_getopt(&a().ep->fid, FI_OPT_ENDPOINT, 9999, &value, &size), -FI_ENOPROTOOPT);
}

TEST_P(Objects, WhatIsInUseRefusesToClose) {
  fid_cntr* counter = nullptr;
  Pair({}, [&](Party& party) { counter = party.Count(FI_RECV); });
  fid* const addressing = type_ == FI_EP_MSG ? &b().eq->fid : &b().av->fid;
  for (fid* object :
       {&counter->fid, &b().rx->fid, addressing, &b().domain->fid, &b().fabric->fid}) {
    EXPECT_EQ(object->context, &b());
    ASSERT_EQ(b().Close(object), -FI_EBUSY) << "class " << object->fclass;
  }
  Flush();
  EXPECT_EQ(fi_cntr_read(counter), 1);
}

TEST_F(Provider, TheDomainFreesACounterThatRefusedToClose) {
  Party& party = Join();
  party.OpenEndpoint();
  fi_cntr_attr attributes{};
  fid_cntr* counter = nullptr;
  ASSERT_EQ(fi_cntr_open(party.domain, &attributes, &counter, nullptr), 0);
  ASSERT_EQ(fi_ep_bind(party.ep, &counter->fid, FI_SEND), 0);
  ASSERT_EQ(fi_enable(party.ep), 0);
  EXPECT_EQ(fi_close(&counter->fid), -FI_EBUSY);
  // The party closes the rest, and checks that the domain closes too.
}

TEST_F(Provider, AnEndpointWorksOnlyOnceBoundAndEnabled) {
  Party& party = Join();
  fid_av* addresses = party.OpenAddresses({});
  fid_cq* queue = party.OpenQueue({});
  auto* without_queue = party.Open<fid_ep>(fi_endpoint, party.domain, party.info.get());
  ASSERT_EQ(fi_ep_bind(without_queue, &addresses->fid, 0), 0);
  EXPECT_EQ(fi_enable(without_queue), -FI_ENOCQ);

  auto* endpoint = party.Open<fid_ep>(fi_endpoint, party.domain, party.info.get());
  ASSERT_EQ(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV), 0);
  EXPECT_EQ(fi_enable(endpoint), -FI_ENOAV);
  ASSERT_EQ(fi_ep_bind(endpoint, &addresses->fid, 0), 0);
  EXPECT_EQ(fi_recv(endpoint, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr), -FI_EOPBADSTATE);
  EXPECT_EQ(fi_enable(endpoint), 0);
  EXPECT_EQ(fi_recv(endpoint, nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr), 0);
  EXPECT_EQ(fi_ep_bind(endpoint, &party.OpenCounter()->fid, FI_SEND), -FI_EOPBADSTATE);
}

}  // namespace
}  // namespace weft::testing
