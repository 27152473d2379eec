#include "watchdog/daemon/metrics.h"

#include <exception>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "prometheus/collectable.h"
#include "prometheus/exposer.h"
#include "prometheus/metric_family.h"

namespace rankwatch {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;
using proto::Finding;

MetricFamily Single(const char* name, MetricType type, double value, const char* help) {
  MetricFamily family = {absl::StrCat("rankwatch_", name), help, type};
  prometheus::ClientMetric& metric = family.metric.emplace_back();
  metric.counter.value = metric.gauge.value = value;
  return family;
}

MetricFamily Findings(const Events& events) {
  MetricFamily family = {"rankwatch_findings_total", "Findings.", MetricType::Counter};
  for (int kind = Finding::Kind_MIN + 1; kind <= Finding::Kind_MAX; ++kind) {
    for (const Finding::Severity severity : {Finding::ERROR, Finding::WARNING}) {
      prometheus::ClientMetric& metric = family.metric.emplace_back();
      metric.label = {{"kind", Finding::Kind_Name(kind)},
                      {"severity", Finding::Severity_Name(severity)}};
      metric.counter.value = events.findings[kind][severity];
    }
  }
  return family;
}

class Collector final : public prometheus::Collectable {
 public:
  Collector(Jobs& jobs, const Events& events) : jobs_(jobs), events_(events) {}

  std::vector<MetricFamily> Collect() const override {
    const auto [jobs, agents, figures] = jobs_.Measure();
    constexpr MetricType kGauge = MetricType::Gauge, kCounter = MetricType::Counter;
    return {
        Single("jobs", kGauge, jobs, "Running jobs."),
        Single("agents", kGauge, agents, "Connected agents."),
        Single("ranks", kGauge, figures.ranks, "Ranks that have been seen in running jobs."),
        Single("longest_wait_seconds", kGauge, absl::ToDoubleSeconds(figures.longest_wait),
               "The longest that a rank has now been held in one call."),
        Single("lag_seconds", kGauge, absl::ToDoubleSeconds(figures.lag),
               "The longest delay of any agent's latest batch, there and back."),
        Single("dropped_records_total", kCounter, figures.records_dropped,
               "Records lost to full journals."),
        Single("jobs_ended_total", kCounter, events_.jobs_ended, "Jobs that have ended."),
        Single("refusals_total", kCounter, events_.refusals, "Calls that were refused or broke."),
        Single("webhook_failures_total", kCounter, events_.webhook_failures,
               "Findings that the webhook did not take."),
        Findings(events_),
    };
  }

 private:
  Jobs& jobs_;
  const Events& events_;
};

class Exposed final : public MetricsServer {
 public:
  Exposed(const std::string& address, Jobs& jobs, const Events& events)
      : collector_(std::make_shared<Collector>(jobs, events)),
        exposer_({"listening_ports", address, "num_threads", "4", "request_timeout_ms", "3000"}) {
    exposer_.RegisterCollectable(collector_);
  }
  int port() const override { return exposer_.GetListeningPorts().front(); }

 private:
  const std::shared_ptr<Collector> collector_;
  prometheus::Exposer exposer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(const std::string& address,
                                                                    Jobs& jobs,
                                                                    const Events& events) {
  try {
    return std::make_unique<Exposed>(address, jobs, events);
  } catch (const std::exception&) {
    return absl::UnavailableError(absl::StrCat(
        "cannot serve metrics on ", address,
        ": the port is taken, or the host is not this machine; choose another --metrics"));
  }
}

}  // namespace rankwatch
