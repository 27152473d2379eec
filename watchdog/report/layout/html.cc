#include "watchdog/report/layout/html.h"

#include "inja/inja.hpp"
#include "watchdog/report/layout/html_content.h"

namespace rankwatch {

std::string RenderHtml(const proto::Report& report) {
  static constexpr std::string_view kTemplate =
#include "watchdog/report/report_html.inc"
      ;
  inja::Environment environment;
  environment.set_html_autoescape(true);
  return environment.render(kTemplate, HtmlContent(report));
}

}  // namespace rankwatch
