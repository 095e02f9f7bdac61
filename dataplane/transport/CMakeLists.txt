find_package(OpenSSL REQUIRED)

add_library(weft_transport STATIC
  ack_tracker.cc congestion_control.cc connection.cc connection_receive.cc connection_transmit.cc
  dispatch.cc loss_recovery.cc message_stream.cc packet_cipher.cc path_mtu.cc path_trial.cc
  pull_server.cc puller.cc sealed_link.cc wire.cc)
target_link_libraries(weft_transport PUBLIC weft_base weft_link PRIVATE OpenSSL::Crypto)
