#include "watchdog/daemon/webhook.h"

#include <curl/curl.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "nlohmann/json.hpp"
#include "watchdog/base/printable.h"

namespace rankwatch {
namespace {

using proto::Finding;

constexpr int kTries = 4;
constexpr long kTimeoutMs = 5000;
constexpr absl::Duration kFirstPause = absl::Milliseconds(500), kMaxPause = absl::Seconds(30);
constexpr int kMaxCulprits = 64;

// In Slack, <!channel> would call everybody, and <URL|words> would be a link.
std::string ForSlack(const std::string& text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

std::string Body(const proto::Report& report, const Finding& finding) {
  const std::string job = Printable(report.job());
  const auto culprits = finding.culprits().begin();
  nlohmann::json body = {
      {"text", ForSlack(absl::StrCat(
                   "rankwatch ", finding.severity() == Finding::ERROR ? "error" : "warning",
                   " in job ", job, ": ", finding.summary(), "\nfix: ", finding.advice()))},
      {"mrkdwn", false},
      {"job", job},
      {"attempt", report.attempt()},
      {"kind", Finding::Kind_Name(finding.kind())},
      {"severity", Finding::Severity_Name(finding.severity())},
      {"summary", finding.summary()},
      {"retry_can_help", finding.retry_can_help()},
      {"culprits",
       std::vector<int>(culprits, culprits + std::min(finding.culprits_size(), kMaxCulprits))},
  };
  if (finding.has_step()) body["step"] = finding.step();
  return body.dump(1, ' ', /*ensure_ascii=*/false, nlohmann::json::error_handler_t::replace);
}

struct Outcome {
  std::string problem;  // Empty on success.
  bool may_pass = false;
  absl::Duration retry_after;
};

Outcome Send(const Webhook::Options& options, const std::string& body) {
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  const curl_write_callback discard = [](char*, size_t, size_t count, void*) { return count; };
  curl_easy_setopt(curl.get(), CURLOPT_URL, options.url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_CAINFO, options.authorities.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl.get(), CURLOPT_POSTFIELDS, body.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT_MS, kTimeoutMs);
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, discard);
  if (const CURLcode error = curl_easy_perform(curl.get()); error != CURLE_OK) {
    return {curl_easy_strerror(error), true};
  }
  long status = 0;
  curl_off_t seconds = 0;
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
  curl_easy_getinfo(curl.get(), CURLINFO_RETRY_AFTER, &seconds);
  if (status / 100 == 2) return {};
  return {absl::StrCat("HTTP status ", status), status == 429 || status >= 500,
          absl::Seconds(seconds)};
}

}  // namespace

absl::Status Webhook::CheckUrl(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  const bool web = url.starts_with("https://") || url.starts_with("http://");
  return web && curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK
             ? absl::OkStatus()
             : absl::InvalidArgumentError("--webhook is not an https:// or http:// URL");
}

Webhook::Webhook(Options options, std::function<void(const std::string&)> failed)
    : options_(std::move(options)), failed_(std::move(failed)) {
  curl_global_init(CURL_GLOBAL_DEFAULT);
}

void Webhook::Post(const proto::Report& report, const Finding& finding) {
  if (!worker_.Add([this, body = Body(report, finding)] { Deliver(body); })) {
    failed_("too many others are waiting");
  }
}

void Webhook::Deliver(const std::string& body) {
  if (gave_up_) return failed_("the coordinator is ending");
  absl::Duration pause = kFirstPause;
  for (int tries = 1; true; ++tries, pause *= 3) {
    const Outcome outcome = Send(options_, body);
    if (outcome.problem.empty()) return;
    if (!outcome.may_pass || tries == kTries) return failed_(outcome.problem);
    gave_up_ = worker_.Pause(std::clamp(outcome.retry_after, pause, kMaxPause));
    if (gave_up_) return failed_(outcome.problem);
  }
}

}  // namespace rankwatch
