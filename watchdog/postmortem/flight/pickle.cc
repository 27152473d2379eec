#include "watchdog/postmortem/flight/pickle.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "absl/strings/str_format.h"

namespace rankwatch::flight {
namespace {

// As Python's pickletools names them.
enum Opcode : uint8_t {
  kMark = '(',
  kStop = '.',
  kNone = 'N',
  kBinInt = 'J',
  kBinInt1 = 'K',
  kBinInt2 = 'M',
  kBinFloat = 'G',
  kBinUnicode = 'X',
  kBinBytes = 'B',
  kShortBinBytes = 'C',
  kEmptyList = ']',
  kEmptyTuple = ')',
  kEmptyDict = '}',
  kAppend = 'a',
  kAppends = 'e',
  kSetItem = 's',
  kSetItems = 'u',
  kTuple = 't',
  kBinGet = 'h',
  kLongBinGet = 'j',
  kBinPut = 'q',
  kLongBinPut = 'r',
  kProto = 0x80,
  kTuple1 = 0x85,
  kTuple2 = 0x86,
  kTuple3 = 0x87,
  kNewTrue = 0x88,
  kNewFalse = 0x89,
  kLong1 = 0x8a,
  kShortBinUnicode = 0x8c,
  kMemoize = 0x94,
  kFrame = 0x95,
};

// GLOBAL, INST, OBJ, REDUCE, BUILD, the PERSIDs, NEWOBJ, the EXTs, NEWOBJ_EX and STACK_GLOBAL.
constexpr std::string_view kRunsCode = "cioRbPQ\x81\x82\x83\x84\x92\x93";

class Machine {
 public:
  Machine(std::string_view bytes, Document& document) : rest_(bytes), document_(document) {}

  absl::StatusOr<Value> Run() {
    while (status_.ok()) {
      const auto opcode = Read<uint8_t>();
      if (opcode == kStop && stack_.size() == 1) return stack_.back();
      Step(opcode);
      if (stack_.size() + memo_.size() + document_.containers() > Document::kMaxValues) {
        Fail(Document::TooManyValues());
      }
    }
    return status_;
  }

 private:
  void Step(uint8_t opcode) {
    switch (opcode) {
      case kBinGet:
        return Get(Read<uint8_t>());
      case kLongBinGet:
        return Get(Read<uint32_t>());
      case kBinPut:
        return Put(Read<uint8_t>());
      case kLongBinPut:
        return Put(Read<uint32_t>());
      case kMemoize:
        return Put(memo_.size());
      case kNone:
        return stack_.push_back({});
      case kNewTrue:
      case kNewFalse:
        return stack_.push_back(Value::Integer(opcode == kNewTrue));
      case kBinInt1:
        return stack_.push_back(Value::Integer(Read<uint8_t>()));
      case kBinInt2:
        return stack_.push_back(Value::Integer(Read<uint16_t>()));
      case kBinInt:
        return stack_.push_back(Value::Integer(Read<int32_t>()));
      case kLong1:
        return stack_.push_back(Long(Take(Read<uint8_t>())));
      case kBinFloat:
        return stack_.push_back(
            Value::Real(std::bit_cast<double>(__builtin_bswap64(Read<uint64_t>()))));
      case kBinUnicode:
      case kBinBytes:
        return stack_.push_back(Value::Text(Take(Read<uint32_t>())));
      case kShortBinUnicode:
      case kShortBinBytes:
        return stack_.push_back(Value::Text(Take(Read<uint8_t>())));
      case kEmptyList:
      case kEmptyTuple:
        return stack_.push_back(document_.NewContainer(Value::kList));
      case kEmptyDict:
        return stack_.push_back(document_.NewContainer(Value::kDictionary));
      case kMark:
        marks_.push_back(stack_.size());
        if (marks_.size() > Document::kMaxDepth) Fail(Document::TooDeep());
        return;
      case kAppend:
        return Fill(Value::kList, 1);
      case kAppends:
        return Fill(Value::kList, SinceMark());
      case kSetItem:
        return Fill(Value::kDictionary, 2);
      case kSetItems:
        return Fill(Value::kDictionary, SinceMark());
      case kTuple1:
      case kTuple2:
      case kTuple3:
        return Tuple(opcode - kTuple1 + 1);
      case kTuple:
        return Tuple(SinceMark());
      case kProto:
      case kFrame:
        Take(opcode == kProto ? 1 : 8);
        return;
      default:
        return Refuse(opcode);
    }
  }

  void Refuse(uint8_t opcode) {
    if (kRunsCode.find(static_cast<char>(opcode)) == kRunsCode.npos) return Damaged();
    Fail(absl::FailedPreconditionError(absl::StrFormat(
        "it is a pickle that would run code (opcode 0x%02x), and not plain data", opcode)));
  }

  void Fail(const absl::Status& status) { status_.Update(status); }
  void Damaged() { Fail(absl::DataLossError("it is damaged")); }

  std::string_view Take(size_t bytes) {
    if (bytes > rest_.size()) [[unlikely]] {
      Fail(absl::DataLossError("it is cut off"));
      return {};
    }
    const std::string_view taken(rest_.data(), bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  template <typename Number>
  Number Read() {
    Number number = 0;
    const std::string_view bytes = Take(sizeof number);
    if (!bytes.empty()) std::memcpy(&number, bytes.data(), sizeof number);
    return number;
  }

  // No field that is read needs more than 64 bits.
  static Value Long(std::string_view bytes) {
    int64_t number = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    if (bytes.size() > sizeof number) return {};
    std::ranges::copy(bytes, reinterpret_cast<char*>(&number));
    return Value::Integer(number);
  }

  void Get(size_t index) { index < memo_.size() ? stack_.push_back(memo_[index]) : Damaged(); }

  // Picklers number what they remember in order, some from 1.
  void Put(size_t index) {
    if (stack_.empty() || index > memo_.size() + 1) return Damaged();
    while (index >= memo_.size()) memo_.emplace_back();
    memo_[index] = stack_.back();
  }

  // More than the stack holds, if there is no mark.
  size_t SinceMark() {
    if (marks_.empty() || marks_.back() > stack_.size()) return SIZE_MAX;
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void Fill(Value::Type type, size_t count) {
    if (count >= stack_.size() || stack_[stack_.size() - count - 1].type != type ||
        (type == Value::kDictionary && count % 2 != 0)) {
      return Damaged();
    }
    MoveInto(stack_[stack_.size() - count - 1], count);
  }

  void Tuple(size_t count) {
    if (count > stack_.size()) return Damaged();
    const Value tuple = document_.NewContainer(Value::kList);
    MoveInto(tuple, count);
    stack_.push_back(tuple);
  }

  void MoveInto(Value container, size_t count) {
    Fail(document_.Append(container, std::span(stack_).last(count)));
    stack_.resize(stack_.size() - count);
  }

  std::string_view rest_;
  Document& document_;
  std::vector<Value> stack_, memo_;
  std::vector<size_t> marks_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<Value> ReadPickle(std::string_view bytes, Document& document) {
  document.Reset(bytes.size());
  return Machine(bytes, document).Run();
}

}  // namespace rankwatch::flight
