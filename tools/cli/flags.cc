#include "tools/cli/flags.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "watchdog/base/files.h"
#include "watchdog/base/host.h"
#include "watchdog/report/layout/console.h"

namespace rankwatch::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxSecretBytes = 1024;

// Without the byte order mark that some editors add.
absl::StatusOr<std::string> ReadText(const std::string& path) {
  const absl::StatusOr<std::string> text = path.empty() ? std::string() : ReadFile(path);
  if (!text.ok()) return text.status();
  return std::string(absl::StripPrefix(*text, "\xef\xbb\xbf"));
}

// No message holds any part of the secret.
absl::StatusOr<std::string> ReadSecret(const std::string& path, const char* variable) {
  const absl::StatusOr<std::string> text = path.empty() ? Variable(variable) : ReadText(path);
  if (!text.ok()) return text.status();
  std::string secret(absl::StripAsciiWhitespace(*text));
  if (!path.empty() && secret.empty())
    return absl::InvalidArgumentError(path + " is empty; fill it with `openssl rand -hex 32`");
  if (secret.size() <= kMaxSecretBytes && std::ranges::all_of(secret, absl::ascii_isprint)) {
    return secret;
  }
  return absl::InvalidArgumentError(
      absl::StrCat(path.empty() ? variable : path, " must be one line of at most ", kMaxSecretBytes,
                   " ASCII characters, such as `openssl rand -hex 32` prints"));
}

absl::Status ParseTime(const std::string& text, bool may_be_zero, absl::Duration& time) {
  const bool days = text.ends_with('d');
  const std::string hours = days ? text.substr(0, text.size() - 1) + "h" : text;
  const bool parsed = absl::ParseDuration(hours, &time) || absl::ParseDuration(text + "s", &time);
  if (days) time *= 24;
  const absl::Duration least = may_be_zero ? absl::ZeroDuration() : absl::Milliseconds(1);
  if (parsed && time >= least && time <= absl::Hours(24 * 36500)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("a time", may_be_zero ? "" : " above zero", ", such as 30s, 10m or 1h30m"));
}

std::string VariableOf(const std::string& flag) {
  return "RANKWATCH_" + absl::StrReplaceAll(absl::AsciiStrToUpper(flag.substr(2)), {{"-", "_"}});
}

}  // namespace

void AddSwitch(CLI::App& command, const std::string& name, bool& value, const char* help) {
  command.add_flag(name, value, help)->envname(VariableOf(name));
}

void AddFlag(CLI::App& command, const std::string& name, const std::string& type,
             const std::string& initial, const char* help, ParseFlag parse) {
  const auto take = [name, parse = std::move(parse)](const std::string& text) {
    if (const absl::Status status = parse(text); !status.ok()) {
      throw CLI::ValidationError(name, absl::StrCat("'", text, "' is not ", status.message()));
    }
  };
  take(initial);
  command.add_option_function<std::string>(name, take, help)
      ->type_name(type)
      ->envname(VariableOf(name))
      ->default_str(initial);
}

void AddFlag(CLI::App& command, const std::string& name, std::string& value, const char* type,
             const char* help) {
  AddFlag(command, name, type, value, help, [&value](const std::string& text) {
    value = text;
    return absl::OkStatus();
  });
}

void AddAddressFlag(CLI::App& command, const std::string& name, std::string& value,
                    const char* help) {
  AddFlag(command, name, "HOST:PORT", value, help, [&value](const std::string& text) {
    return (value = text).empty() ? absl::OkStatus() : CheckAddress(text);
  });
}

void AddChoiceFlag(CLI::App& command, const std::string& name, std::string& value,
                   const std::vector<std::string>& choices, const char* help) {
  AddFlag(command, name, absl::StrJoin(choices, "|"), value, help,
          [&value, choices](const std::string& text) {
            value = text;
            if (absl::c_linear_search(choices, text)) return absl::OkStatus();
            return absl::InvalidArgumentError(absl::StrCat(
                absl::StrJoin(choices.begin(), choices.end() - 1, ", "), " or ", choices.back()));
          });
}

ParseFlag TimeAboveZero(absl::Duration& time) {
  return [&time](const std::string& text) { return ParseTime(text, /*may_be_zero=*/false, time); };
}

ParseFlag TimeOrZero(absl::Duration& time) {
  return [&time](const std::string& text) { return ParseTime(text, /*may_be_zero=*/true, time); };
}

absl::Status CheckAddress(const std::string& address) {
  const size_t colon = address.rfind(':');
  int port = -1;
  const bool good = colon != std::string::npos && colon > 0 &&
                    absl::SimpleAtoi(address.substr(colon + 1), &port) && port >= 0 &&
                    port <= 65535;
  return good ? absl::OkStatus() : absl::InvalidArgumentError("HOST:PORT");
}

bool IsLoopback(const std::string& address) {
  const std::string host = address.substr(0, address.rfind(':'));
  in_addr number = {};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &number) == 1 && ntohl(number.s_addr) >> 24 == 127);
}

void SecretFlags::AddTo(CLI::App& command, End end) {
  const bool server = end == End::kServer;
  AddFlag(command, "--token-file", token_, "FILE",
          "The coordinator's token; or give the token itself in RANKWATCH_TOKEN");
  if (!server) {
    AddFlag(command, "--job-key-file", job_key_, "FILE",
            "A secret that keeps others from joining or reading the job; or give it in "
            "RANKWATCH_JOB_KEY. By default it is ~/.config/rankwatch/job-key");
  }
  AddFlag(command, server ? "--tls-client-ca" : "--tls-ca", authority_, "FILE",
          server ? "Admits only clients with a certificate that this authority has signed"
                 : "The authority that has signed the coordinator's certificate; turns TLS on");
  AddFlag(command, "--tls-cert", certificate_, "FILE",
          server ? "The certificate, in PEM; turns TLS on" : "This client's certificate, in PEM");
  AddFlag(command, "--tls-key", private_key_, "FILE", "The certificate's private key, in PEM");
}

absl::StatusOr<Credentials> SecretFlags::ReadCredentials() const {
  if (certificate_.empty() != private_key_.empty()) {
    return absl::InvalidArgumentError("--tls-cert and --tls-key must be given together");
  }
  absl::Status status;
  const auto pem = [&](const std::string& path) {
    const absl::StatusOr<std::string> text = ReadText(path);
    status.Update(text.status());
    if (text.ok() && !path.empty() && text->find("-----BEGIN ") == std::string::npos) {
      status.Update(absl::InvalidArgumentError(path + " is not in PEM; convert it with openssl"));
    }
    return text.value_or("");
  };
  const absl::StatusOr<std::string> token = ReadSecret(token_, "RANKWATCH_TOKEN");
  status.Update(token.status());
  Credentials credentials = {token.value_or(""), pem(authority_), pem(certificate_),
                             pem(private_key_)};
  if (!status.ok()) return status;
  return credentials;
}

absl::StatusOr<std::string> SecretFlags::ReadJobKey() const {
  absl::StatusOr<std::string> given = ReadSecret(job_key_, "RANKWATCH_JOB_KEY");
  const std::string config = Variable("XDG_CONFIG_HOME"), home = Variable("HOME");
  if (!given.ok() || !given->empty()) return given;
  // A home that cannot be used is no reason to keep a job from running.
  const auto without = [](std::string_view why) {
    Say(absl::StrCat("there is no job key (", why,
                     "), so any client of the coordinator can join or read the job; give one with "
                     "--job-key-file or RANKWATCH_JOB_KEY"));
    return "";
  };
  if (config.empty() && home.empty()) return without("HOME is not set");
  const fs::path path = fs::path(config.empty() ? home + "/.config" : config) / "rankwatch/job-key";
  if (std::error_code error; !fs::exists(path, error)) {
    // A job's agents all get here at once, and the first link wins.
    const std::string own = absl::StrCat(path.string(), ".", NewSecret());
    fs::create_directories(path.parent_path(), error);
    if (ReplaceFile(own, NewSecret() + "\n").ok()) fs::create_hard_link(own, path, error);
    fs::remove(own, error);
  }
  const absl::StatusOr<std::string> key = ReadSecret(path, "");
  return key.ok() ? *key : without(key.status().message());
}

}  // namespace rankwatch::cli
