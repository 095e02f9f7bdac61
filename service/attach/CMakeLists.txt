find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)

add_library(weft_attach STATIC
  attach_listener.cc attach_server.cc attachments.cc client.cc client_socket.cc endpoints.cc
  lock_files.cc names.cc pod_sockets.cc request_dispatcher.cc ticket.cc unattached_sockets.cc)
target_link_libraries(weft_attach
  PUBLIC weft_executor absl::statusor
  PRIVATE weft_kubelet weft_peering weft_gateway weft_resources weft_text
          OpenSSL::Crypto spdlog::spdlog)
