find_package(OpenSSL REQUIRED)

weft_sources(sources .)
add_library(weft_transport STATIC ${sources})
target_link_libraries(weft_transport PUBLIC weft_base weft_link PRIVATE OpenSSL::Crypto)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  find_library(WEFT_IPSEC_MB IPSec_MB)
  if(WEFT_IPSEC_MB)
    target_link_libraries(weft_transport PRIVATE ${WEFT_IPSEC_MB})
    set_source_files_properties(aes_gcm_ipsec_mb.cc PROPERTIES
      COMPILE_DEFINITIONS "WEFT_HAVE_IPSEC_MB;LINUX")
  else()
    message(WARNING "Without intel-ipsec-mb (libipsec-mb-dev), sealed UDP is much slower.")
  endif()
endif()
