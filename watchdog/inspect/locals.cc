#include "watchdog/inspect/locals.h"

#include <functional>
#include <set>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"
#include "re2/re2.h"
#include "watchdog/base/printable.h"

namespace rankwatch::inspect {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxDictionaries = 32;

std::string TextOf(const Json& object, const char* name) {
  return object.contains(name) && object[name].is_string() ? object[name].get<std::string>() : "";
}

const Json& ListOf(const Json& object, const char* name) {
  static const Json kEmpty = Json::array();
  return object.contains(name) && object[name].is_array() ? object[name] : kEmpty;
}

// From {"loss_cls": <Tensor at 0x7f00>, ...}. One that was cut short has no keys.
std::vector<std::string> KeysOfTensors(std::string_view text) {
  static const RE2 kEntry(R"re([{,] ?"([^"]*)": <(?:Tensor|DTensor) at 0x[0-9a-f]+>)re");
  std::vector<std::string> keys;
  for (std::string key; RE2::Consume(&text, kEntry, &key);) keys.push_back(key);
  return text == "}" ? keys : std::vector<std::string>();
}

void AddDictionaries(const Json& frame, std::vector<proto::Dictionary>& dictionaries) {
  std::set<std::string> values;
  for (const Json& variable : ListOf(frame, "locals")) values.insert(TextOf(variable, "repr"));
  for (const Json& variable : ListOf(frame, "locals")) {
    const std::vector<std::string> keys = KeysOfTensors(TextOf(variable, "repr"));
    if (keys.empty() || dictionaries.size() == kMaxDictionaries) continue;
    proto::Dictionary& dictionary = dictionaries.emplace_back();
    dictionary.set_name(Printable(absl::StrCat(
        TextOf(frame, "filename"), ":", TextOf(frame, "name"), ":", TextOf(variable, "name"))));
    std::vector<std::string> current;
    for (const std::string& key : keys) {
      dictionary.add_keys(Printable(key));
      const std::string text = TextOf(variable, "repr"), quoted = absl::StrCat("\"", key, "\"");
      const size_t start = text.find(quoted + ": ") + quoted.size() + 2;
      const std::string tensor = text.substr(start, text.find('>', start) + 1 - start);
      if (values.contains(quoted) || values.contains(tensor)) current.push_back(key);
    }
    if (current.size() == 1) dictionary.set_current_key(Printable(current[0]));
  }
}

}  // namespace

Locals Locals::Of(std::string_view json) {
  Locals locals;
  const Json threads = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!threads.is_array()) return locals;
  for (const Json& thread : threads) {
    const Json& frames = ListOf(thread, "frames");
    const bool has_id =
        thread.contains("os_thread_id") && thread["os_thread_id"].is_number_integer();
    locals.hashes[has_id ? thread["os_thread_id"].get<pid_t>() : 0] ^= std::hash<Json>()(frames);
    for (const Json& frame : frames) {
      AddDictionaries(frame, locals.dictionaries);
      if (TextOf(frame, "name") != "_wrap" ||
          !TextOf(frame, "filename").ends_with("torch/multiprocessing/spawn.py"))
        continue;
      for (const Json& variable : ListOf(frame, "locals")) {
        int index = 0;
        if (TextOf(variable, "name") == "i" && absl::SimpleAtoi(TextOf(variable, "repr"), &index))
          locals.spawn_index = index;
      }
    }
  }
  return locals;
}

}  // namespace rankwatch::inspect
