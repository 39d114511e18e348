#include "call/op.h"

namespace opwright {

namespace {

// From what BoundOp.resolve returns.
Choice ReadChoice(PyObject* fields) {
  Choice choice;
  int on_host;
  int watched;
  const char* target;
  const char* name;
  const char* source;
  const char* path;
  const char* notes;
  unsigned long long library;
  unsigned long long kernel;
  Check(PyArg_ParseTuple(fields, "KKsppissys", &library, &kernel, &target, &on_host, &watched,
                         &choice.log_level, &name, &source, &path, &notes));
  choice.library = reinterpret_cast<const OwLibrary*>(library);
  choice.kernel = reinterpret_cast<const OwKernel*>(kernel);
  choice.target = target;
  choice.on_host = on_host;
  choice.watched = watched;
  choice.name = name;
  choice.source = source;
  choice.path = path;
  choice.notes = notes;
  return choice;
}

// The other fields follow from the kernel.
bool IsSame(const Choice& a, const Choice& b) {
  return a.kernel == b.kernel && a.on_host == b.on_host && a.watched == b.watched &&
         a.log_level == b.log_level && a.notes == b.notes;
}

}  // namespace

const Plan& Op::LoadFirst() {
  Ref loaded = Ref::Own(PyObject_CallFunction(loader, "s", name.c_str()));
  auto declaration = std::make_unique<Declaration>(Attribute(loaded, "plan"));
  if (!declaration_) {  // another thread may have been faster
    bound = std::move(loaded);
    declaration_ = std::move(declaration);
  }
  return declaration_->plan;
}

const Op::Recorder& Op::RecorderFor(PyObject* adapter) {
  for (const Recorder& known : recorders_) {
    if (known.adapter == adapter) return known;
  }
  Recorder made{};
  made.adapter = adapter;
  made.function = CallMethod(adapter, "recorder", "(O)", bound.get());
  if (PyObject_HasAttrString(made.function, "quick")) {
    const Ref quick = Attribute(made.function, "quick");
    made.apply = Attribute(quick, "apply");
    made.is_paddles = AsString(Attribute(adapter, "name")) != "torch";
    ForEachItem(Attribute(quick, "saved"),
                [&](PyObject* slot) { made.saved.push_back(int(AsInt(slot))); });
  }
  return recorders_.emplace_back(std::move(made));
}

const Choice& Op::Resolve(OwDevice device, int combination) {
  const uint64_t asked_in = generation;
  const Choice wanted =
      ReadChoice(CallMethod(bound, "resolve", "(ii)i", device.type, device.id, combination));
  const Choice* choice = nullptr;
  for (const Choice& known : choices_) {
    if (IsSame(known, wanted)) choice = &known;
  }
  if (!choice) choice = &choices_.emplace_back(wanted);
  if (seen_generation_ != asked_in) chosen_.clear();
  seen_generation_ = asked_in;
  chosen_.push_back({device, combination, choice});
  return *choice;
}

}  // namespace opwright
