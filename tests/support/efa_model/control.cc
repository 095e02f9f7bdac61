#include "tests/support/efa_model/control.h"

namespace weft::efa_model {

void Control::Fail(Rail rail, uint64_t after_bytes) {
  DeviceState& device = StateOf(rail);
  device.fails_at = device.traffic() + after_bytes + 1;
}

void Control::Restore(Rail rail) { StateOf(rail).fails_at = 0; }

void Control::Silence(Rail from, uint32_t to_host, bool silent) {
  StateOf(from).silenced_towards.at(to_host) = silent;
}

void Control::InjectError(Rail rail, uint32_t vendor_error, uint64_t count, Requests into) {
  DeviceState& device = StateOf(rail);
  device.injections_left = 0;
  device.injected_error = vendor_error;
  device.injected_into = into;
  device.injections_left = count;
}

void Control::DisturbCommands(Rail rail, Disturbance disturbance) {
  StateOf(rail).disturbance = disturbance;
}

void Control::AllowCommands(uint32_t host, std::optional<uint64_t> count) {
  network_.host(host).commands_left = count ? *count + 1 : 0;
}

int Control::KillQps(Rail rail) {
  int killed = 0;
  for (const QpPlace& place : StateOf(rail).qps) {
    const OwnerId id = place.owner;
    const auto mailbox = network_.Alive(id) ? OpenMailbox(place, id) : nullptr;
    if (!mailbox) continue;
    mailbox->receiving = false;
    mailbox->killed = true;
    RingDoorbell(network_.process(mailbox->process));
    ++killed;
  }
  return killed;
}

std::map<std::string, uint64_t> Control::Counters(Rail rail) const {
  std::map<std::string, uint64_t> values;
  for (int i = 0; i < kCounterCount; ++i) values[kCounterNames[i]] = StateOf(rail).counters[i];
  for (const char* name : kGaugeNames) values[name] = 0;
  for (uint32_t slot = 0; slot < kMaxProcesses; ++slot) {
    const ProcessState& process = network_.process(slot);
    if (!network_.Alive(process.owner) || process.host != rail.host) continue;
    for (int i = 0; i < kGaugeCount; ++i) values[kGaugeNames[i]] += process.gauges[rail.index][i];
  }
  return values;
}

DeviceState& Control::StateOf(Rail rail) const {
  if (rail.host >= kMaxHosts || rail.index >= kDevicesPerHost) Abort("there is no such device");
  return network_.device(rail.host * kDevicesPerHost + rail.index);
}

}  // namespace weft::efa_model
