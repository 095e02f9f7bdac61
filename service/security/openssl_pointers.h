#pragma once

#include <openssl/bio.h>
#include <openssl/evp.h>
#include <openssl/x509.h>

#include <memory>

namespace weft::security {

template <auto Free>
struct FreeWith {
  void operator()(auto* object) const { Free(object); }
};

template <typename Object, auto Free>
using Owned = std::unique_ptr<Object, FreeWith<Free>>;

using Bio = Owned<BIO, BIO_free>;
using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;

}  // namespace weft::security
