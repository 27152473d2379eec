#include "collectives/python/native/step_scans.h"

#include <algorithm>
#include <iterator>

#include "collectives/python/native/cache.h"
#include "collectives/python/native/links.h"
#include "collectives/python/native/peek.h"

namespace rankwatch::python {
namespace {

constexpr int kMaxObjects = 1024;
constexpr int kMaxDepth = 6;
constexpr int kMaxFanout = 64;

constinit Cache<2048> sample_names;

bool NamesSamples(PyObject* name) {
  if (!PyUnicode_CheckExact(name)) return false;
  const uint64_t key = PyObject_Hash(name);
  const Ref known = sample_names.Find(key);
  return (known != nullptr
              ? known
              : sample_names.Keep(key, CallHook("names_samples"_link, name))) == Py_True;
}

// It goes breadth first, so that one huge input does not use the budget up.
class Search {
 public:
  explicit Search(int64_t budget) : budget_(std::clamp<int64_t>(budget, 0, kMaxObjects)) {}
  Search(const Search&) = delete;
  ~Search() {
    for (int i = 0; i < size_; ++i) {
      Py_DECREF(nodes_[i].name);
      Py_DECREF(nodes_[i].value);
    }
  }

  Ref Run(PyObject* inputs) {
    for (Py_ssize_t i = 0; i < Size(inputs); ++i) {
      Add(-1, /*attribute=*/true, Item(Item(inputs, i), 0), Item(Item(inputs, i), 1));
    }
    const Ref empty(PyList_New(0)), samples(PyList_New(0));
    for (int i = 0; i < size_ && !Failed(); ++i) {
      if (NamesSamples(nodes_[i].name)) Append(samples, Tuple(Path(i), nodes_[i].value));
      if (Visit(i)) Append(empty, Tuple(Path(i), nodes_[i].value));
    }
    return Tuple(Number(size_), empty, samples);
  }

 private:
  struct Node {
    int parent;
    int depth;
    bool attribute;
    PyObject* name;
    PyObject* value;
  };

  // Returns whether there is room for more of the parent's parts.
  bool Add(int parent, bool attribute, PyObject* name, PyObject* value) {
    if (Failed() || size_ == budget_) return false;
    nodes_[size_++] = {parent, parent < 0 ? 0 : nodes_[parent].depth + 1, attribute,
                       Share(name).release(), Share(value).release()};
    return parent < 0 || ++parts_ < kMaxFanout;
  }

  // Returns whether the value is empty.
  bool Visit(int index) {
    PyObject* value = nodes_[index].value;
    const Layout layout(value);
    PyObject* form = layout.form();
    if (form == "tensor"_name) {
      if (IsTrue(Get(value, "is_nested"_name))) return false;
      // To compare a symbolic size would constrain it.
      const Ref elements = Call("numel"_link, value);
      return !Failed() && PyLong_CheckExact(elements) && !IsTrue(elements);
    }
    if (form == "array"_name) return !IsTrue(Get(value, "size"_name));
    if (PyList_CheckExact(value) && Size(value) == 0) return true;
    if (form != "opaque"_name && nodes_[index].depth < kMaxDepth && size_ < budget_ &&
        IsNew(value)) {
      AddParts(index, layout);
    }
    return false;
  }

  void AddParts(int index, const Layout& layout) {
    PyObject* value = nodes_[index].value;
    parts_ = 0;
    if (const Ref entries = layout.Entries(); entries != nullptr) {
      ForEachEntry(entries, [&](PyObject* key, PyObject* part) {
        return (!PyUnicode_CheckExact(key) && !PyLong_CheckExact(key)) ||
               Add(index, false, key, part);
      });
    } else if (PyList_Check(value) || PyTuple_Check(value)) {
      PyObject* names = layout.field_names();
      for (Py_ssize_t i = 0; i < Size(value); ++i) {
        const bool named = i < Size(names);
        if (!Add(index, named, named ? Share(Item(names, i)) : Number(i), Item(value, i))) return;
      }
    } else {
      for (Py_ssize_t i = 0; i < Size(layout.slots()); ++i) {
        PyObject* name = Item(layout.slots(), i);
        const Ref part(PyObject_GenericGetAttr(value, name));
        if (part == nullptr) {
          PyErr_Clear();  // The slot is not set.
        } else if (!Add(index, true, name, part)) {
          return;
        }
      }
      const Ref attributes = layout.Attributes();
      if (attributes == nullptr) return;
      ForEachEntry(attributes, [&](PyObject* name, PyObject* part) {
        return !PyUnicode_CheckExact(name) || Add(index, true, name, part);
      });
    }
  }

  bool IsNew(PyObject* value) {
    if (!std::exchange(has_seen_, true)) std::ranges::fill(seen_, nullptr);
    size_t slot = Fold(0, Address(value)) % std::size(seen_);
    while (seen_[slot] != nullptr && seen_[slot] != value) slot = (slot + 1) % std::size(seen_);
    return std::exchange(seen_[slot], value) == nullptr;
  }

  Ref Path(int index) const {
    const Node& node = nodes_[index];
    return Tuple(node.parent < 0 ? Share(Py_None) : Path(node.parent), Boolean(node.attribute),
                 node.name);
  }

  int budget_;
  int size_ = 0;
  int parts_ = 0;
  bool has_seen_ = false;
  // Most searches meet a few tensors, so these are left unset until they are needed.
  Node nodes_[kMaxObjects];
  PyObject* seen_[2 * kMaxObjects];
};

}  // namespace

Ref SearchInputs(PyObject* inputs, int64_t budget) { return Search(budget).Run(inputs); }

Ref WithoutGradient(PyObject* owners) {
  const Ref names(PyList_New(0));
  for (Py_ssize_t i = 0; i < Size(owners); ++i) {
    PyObject* owner = Item(owners, i);
    const Ref module = Call(Item(owner, 1));
    const Ref parameters = Layout(module).Stored("_parameters"_name);
    if (parameters == nullptr || !PyDict_Check(parameters)) continue;
    ForEachEntry(parameters, [&](PyObject* name, PyObject* parameter) {
      // To ask any other tensor than a leaf for its gradient raises a warning.
      if (parameter != Py_None && IsTrue(Get(parameter, "is_leaf"_name)) &&
          Get(parameter, "grad"_name) == Py_None && IsTrue(Get(parameter, "requires_grad"_name))) {
        Append(names, Ref(PyUnicode_Concat(Item(owner, 0), name)));
      }
      return true;
    });
  }
  return Failed() ? Ref() : names;
}

}  // namespace rankwatch::python
