#include "watchdog/transport/job_certificate.h"

#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <openssl/x509.h>

#include <memory>

#include "absl/functional/function_ref.h"

namespace rankwatch {
namespace {

constexpr char kName[] = "rankwatch-job";

const unsigned char* Bytes(const char* text) {
  return reinterpret_cast<const unsigned char*>(text);
}

std::string Pem(absl::FunctionRef<int(BIO*)> write) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> memory(BIO_new(BIO_s_mem()), BIO_free);
  if (write(memory.get()) != 1) return "";
  char* text = nullptr;
  const size_t bytes = BIO_get_mem_data(memory.get(), &text);
  return {text, bytes};
}

}  // namespace

// Ed25519 takes any bytes as a key, and its signatures have nothing random in them.
Credentials ServerOfJob(const std::string& token) {
  const std::string seed = kName + token;
  unsigned char secret[SHA256_DIGEST_LENGTH];
  SHA256(Bytes(seed.data()), seed.size(), secret);
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, secret, sizeof secret),
      EVP_PKEY_free);
  const std::unique_ptr<X509, decltype(&X509_free)> owned(X509_new(), X509_free);
  X509* const certificate = owned.get();
  if (key == nullptr) return {token};

  ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1);
  // Nothing may depend on the nodes' clocks.
  ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), "19700101000000Z");
  ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), "99991231235959Z");
  X509_NAME* const name = X509_get_subject_name(certificate);
  X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, Bytes(kName), -1, -1, 0);
  X509_set_issuer_name(certificate, name);
  X509_set_pubkey(certificate, key.get());
  if (X509_sign(certificate, key.get(), nullptr) == 0) return {token};
  return {.token = token,
          .certificate = Pem([&](BIO* to) { return PEM_write_bio_X509(to, certificate); }),
          .private_key = Pem([&](BIO* to) {
            return PEM_write_bio_PrivateKey(to, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
          })};
}

Credentials Pinned(const std::string& token, const std::string& certificate) {
  return {.token = token, .authority = certificate, .server_name = kName};
}

}  // namespace rankwatch
