#include "watchdog/postmortem/flight/json.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

namespace rankwatch::flight {
namespace {

class Builder final : public nlohmann::json::json_sax_t {
 public:
  Builder(size_t bytes, Document& document) : bytes_(bytes), document_(document) {}

  absl::StatusOr<Value> result() const {
    return status_.ok() ? absl::StatusOr<Value>(stack_.back()) : status_;
  }

  bool null() override { return Push({}); }
  bool boolean(bool value) override { return Push(Value::Integer(value)); }
  bool number_integer(int64_t value) override { return Push(Value::Integer(value)); }
  bool number_unsigned(uint64_t value) override {
    return Push(Value::Integer(static_cast<int64_t>(value)));
  }
  bool number_float(double value, const std::string&) override { return Push(Value::Real(value)); }
  bool string(std::string& value) override { return Push(document_.Keep(value)); }
  bool key(std::string& value) override { return string(value); }
  bool binary(binary_t&) override { return null(); }
  bool start_object(size_t) override { return Open(); }
  bool end_object() override { return Close(Value::kDictionary); }
  bool start_array(size_t) override { return Open(); }
  bool end_array() override { return Close(Value::kList); }

  bool parse_error(size_t at, const std::string&, const nlohmann::json::exception&) override {
    status_ = absl::DataLossError(at > bytes_ ? "it is cut off"
                                              : absl::StrCat("it is not JSON at byte ", at));
    return false;
  }

 private:
  bool Push(Value value) {
    stack_.push_back(value);
    if (++values_ > Document::kMaxValues) status_.Update(Document::TooManyValues());
    return status_.ok();
  }

  bool Open() {
    starts_.push_back(stack_.size());
    if (starts_.size() > Document::kMaxDepth) status_ = Document::TooDeep();
    return status_.ok();
  }

  bool Close(Value::Type type) {
    const Value container = document_.NewContainer(type);
    status_ = document_.Append(container, std::span(stack_).subspan(starts_.back()));
    stack_.resize(starts_.back());
    starts_.pop_back();
    return Push(container);
  }

  const size_t bytes_;
  Document& document_;
  std::vector<Value> stack_;
  std::vector<size_t> starts_;
  size_t values_ = 0;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Value> ReadJson(std::string_view bytes, Document& document) {
  document.Reset(bytes.size());
  Builder builder(bytes.size(), document);
  nlohmann::json::sax_parse(bytes, &builder);
  return builder.result();
}

}  // namespace rankwatch::flight
