// The call core's front for Python: one call of an op, from its arguments to its results.
#pragma once

#include <opwright/detail/call/call.h>

#include "call/op.h"
#include "devices/staging.h"
#include "frameworks/framework.h"

namespace opwright {

class EagerCall final : public Call {
 public:
  enum Caller {
    kUser,
    kOpwright,  // it may pass keyword-only arguments by position
    kDirect,    // likewise, and no graph sees the call, and no gradient is recorded
  };

  EagerCall(Op& op, PyObject* const* args, Py_ssize_t positional, PyObject* keywords,
            Caller caller);

  Ref Run();

  // (device, combination, the results' shapes), for opwright.explain. It loads no library.
  Ref Describe();

 private:
  friend class EagerHost;

  // eager.cc
  void Allocate(Place place, const int64_t* sizes, int ndim, Tensor& tensor) override;
  bool Copy(Place place, Tensor& tensor) override;
  void SolveShapes() override;
  void ValidateOrRaise();
  void AnnounceWrites();
  Framework& Allocator();
  Ref Result(int result, const OwValue& packed) const;
  Ref Results(const OwValue* packed) const;

  // arguments.cc
  void Bind(PyObject* const* args, Py_ssize_t positional, PyObject* keywords, Caller caller);
  Value ReadArgument(int slot, PyObject* given);
  Value ReadTensors(int slot, PyObject* given);
  void ReadTensor(Place place, PyObject* given, Tensor& tensor);
  void ReadDestinations(PyObject* given);
  void ReadDeviceKeyword();
  bool IsTraced();  // whether a framework takes the call over, which ends the reading of arguments
  Ref Trace() const;
  Ref Given() const;

  // layout.cc
  void KeepLayout() override;
  void LayOutResults();

  // sparse.cc
  void ReadCsr(Place place, PyObject* given, Tensor& matrix);
  Ref CsrFault(const Tensor& matrix);  // null if its indices are valid
  void AllocateCsr(int result, int64_t entries);
  PyObject* FirstCsrArgument() const;
  void WrapCsrResults();

  // autograd.cc
  [[noreturn]] void RefuseToRecord();
  void CheckRecordedWrites();
  Ref PlainTape(PyObject** inputs, int64_t& input_count) const;
  void RecordPlainCall(const Op::Recorder& recorder, PyObject* result);
  Ref ValueForAutograd(int slot, const OwValue* packed) const;
  Ref Record(Ref results, const OwValue* packed);

  // refusals.cc
  Ref Label(Place place) const;    // 'xs[1]'
  Ref Subject(Place place) const;  // concat: 'xs[1]'
  [[noreturn]] void Refuse(const Fault& fault) const;

  template <class... Parts>
  [[noreturn]] void Refuse(Place place, const char* format, Parts... parts) const {
    Raise(errors.argument, "%U %U", Subject(place).get(), Format(format, parts...).get());
  }

  // In `given_`, these follow the arguments.
  int out_place() const { return arg_count_; }
  int device_place() const { return arg_count_ + 1; }
  int given_count() const { return arg_count_ + 2; }

  Op& op_;
  const Signature& signature_;
  PyObject** const given_;  // null for what was not given
  Framework* framework_ = nullptr;
  Place framework_source_;  // the tensor that decided the framework
  const bool direct_;
  bool may_be_traced_;          // no framework has been asked yet
  PyObject* tracer_ = nullptr;  // the adapter that takes the call over
  bool needs_gradient_ = false;
  bool channels_last_ = false;  // the results are to have that layout
  std::unique_ptr<Staging> staging_;
};

}  // namespace opwright
