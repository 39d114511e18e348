#include "graph/site.h"

#include <mutex>
#include <shared_mutex>
#include <unordered_map>

#include "call/values.h"

namespace opwright {
namespace {

constexpr int kOrders = 3;

struct Table {
  std::shared_mutex mutex;  // never held while waiting for the GIL
  std::deque<std::string> keys;
  std::unordered_map<std::string_view, const Site*> sites[kOrders];
};
Table& table = *new Table;

}  // namespace

Site::Site(Ref written) : OwSite{}, written_(std::move(written)) {
  size = sizeof(OwSite);
  output_count = int32_t(PyObject_Size(Attribute(written_, "outputs")));
  OwTensor* const described = arena_.Array<OwTensor>(output_count);
  int32_t* const overwritten = arena_.Array<int32_t>(output_count);
  int number = 0;
  ForEachItem(Attribute(written_, "outputs"), [&](PyObject* output) {
    const Value shape = ReadShape(Attribute(output, "shape"), arena_);
    OwTensor& tensor = described[number];
    tensor = {};
    tensor.device = kCpu;
    tensor.ndim = int32_t(shape.size);
    tensor.dtype = kDTypes[AsInt(Attribute(output, "dtype"))].dlpack;
    tensor.shape = const_cast<int64_t*>(shape.ints);
    overwritten[number] = int32_t(AsInt(Attribute(output, "alias")));
    ++number;
  });
  outputs = described;
  aliases = overwritten;
  derived = int32_t(AsInt(Attribute(written_, "derived")));
  ForEachItem(Attribute(written_, "scalars"),
              [&](PyObject* flag) { scalars.push_back(flag == Py_True); });
  if (const Ref text = Attribute(written_, "refusal"); text.get() != Py_None) {
    refusal = PyUnicode_AsUTF8AndSize(text, nullptr);
    Check(refusal);
    return;
  }
  op = OpOf(Attribute(written_, "function"));
  plan = &op->Load();
  ForEachItem(Attribute(written_, "links"),
              [&](PyObject* link) { links.push_back(ReadLink(int(links.size()), link)); });
}

Site::Link Site::ReadLink(int slot, PyObject* written) {
  Link link;
  const Ref constant = Attribute(written, "constant");
  if (constant.get() != Py_None) link.constant = ReadAttribute(*plan, slot, constant, arena_);
  const Ref tensors = Attribute(written, "tensors");
  if (tensors.get() == Py_None) return link;
  link.present = true;
  link.measured = !plan->ParamAt(slot).holds_tensors();
  ForEachItem(tensors, [&](PyObject* number) {
    link.tensors.push_back(number == Py_None ? -1 : int(AsInt(number)));
  });
  return link;
}

const Site* Site::Known(std::string_view key, int order) {
  const std::shared_lock lock(table.mutex);
  const auto found = table.sites[order].find(key);
  return found == table.sites[order].end() ? nullptr : found->second;
}

const Site* Site::Make(std::string_view key, int order) {
  const Ref module = Ref::Own(PyImport_ImportModule("opwright.frameworks.common.sites"));
  const Site* site =
      new Site(CallMethod(module, "describe", "s#i", key.data(), Py_ssize_t(key.size()), order));
  const std::unique_lock lock(table.mutex);
  return table.sites[order].emplace(table.keys.emplace_back(key), site).first->second;
}

const Choice* Site::Chosen(OwDevice device, int combination) const {
  const uint64_t now = Op::generation.load(std::memory_order_relaxed);
  for (const Remembered* known = newest_; known && known->generation == now; known = known->older) {
    if (known->device == device && known->combination == combination) return known->choice;
  }
  return nullptr;
}

const Choice* Site::Choose(OwDevice device, int combination) const {
  const uint64_t asked_in = Op::generation;
  const Choice* choice = &op->Choose(device, combination);
  newest_ = new Remembered{asked_in, device, combination, choice, newest_};
  return choice;
}

}  // namespace opwright
