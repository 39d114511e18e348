// Turns TVM-FFI's values into the call core's.
#ifndef OPWRIGHT_DETAIL_TVM_FFI_ARGUMENTS_H_
#define OPWRIGHT_DETAIL_TVM_FFI_ARGUMENTS_H_

#include <opwright/detail/call/plan.h>
#include <opwright/detail/tvm_ffi/process.h>

#include <cstring>

namespace opwright::tvm {

inline Refusal WrongValue(const Param& param, const std::string& what) {
  return {"ValueError", "'" + param.name + "', declared " + param.text + ", " + what};
}

inline Refusal WrongType(const Param& param, const std::string& what) {
  return {"TypeError", WrongValue(param, what).message};
}

// Reads what was given for one argument or result. It throws a Refusal.
class ArgumentReader {
 public:
  ArgumentReader(const Param& param, Arena& arena) : param_(param), arena_(arena) {}

  Value Read(const OwValue& given) {
    switch (param_.kind) {
      case Kind::kTensor: {
        Tensor* const tensor = arena_.Array<Tensor>(1);
        ReadItem(given, *tensor);
        return Value::Span(Value::kTensor, tensor, 1);
      }
      case Kind::kTensors: return ReadList<Tensor>(given, Value::kTensors);
      case Kind::kInt: return Value::Int(Payload(given, OW_VALUE_INT));
      case Kind::kFloat: return Value::Float(ReadFloat(given));
      case Kind::kBool: return Value::Int(Payload(given, OW_VALUE_BOOL));
      case Kind::kStr: return ReadString(given);
      case Kind::kInts:
        if (given.kind == kShapeObject) return FromSpan(Value::kInts, Contents<OwSpan>(given));
        return ReadList<int64_t>(given, Value::kInts);
      case Kind::kFloats: return ReadList<double>(given, Value::kFloats);
      case Kind::kBools: return ReadList<int64_t>(given, Value::kInts);
      case Kind::kStrs: return ReadList<OwSpan>(given, Value::kStrings);
      case Kind::kDType: return Value::Int(ReadDType(given));
    }
    __builtin_unreachable();
  }

 private:
  // TVM-FFI's numbers for the kinds of value that are not in abi.h.
  enum {
    kDataType = 5,
    kRawString = 8,
    kSmallString = 11,
    kFirstObject = 64,
    kStringObject = 65,
    kShapeObject = 69,
    kTensorObject = 70,
    kArrayObject = 71,
  };

  template <class T>
  static const T& Contents(const OwValue& object) {
    constexpr int kHeaderBytes = 24;
    return *reinterpret_cast<const T*>(object.v_int + kHeaderBytes);
  }

  static Value FromSpan(Value::Tag tag, const OwSpan& span) {
    return Value::Span(tag, span.data, int64_t(span.size));
  }

  // An object that it returns is borrowed from one of `args`.
  static OwValue CallGlobal(std::string_view name, std::vector<OwValue> args) {
    static auto* const find = TvmFunction<int(const OwSpan*, void**)>("TVMFFIFunctionGetGlobal");
    static auto* const call =
        TvmFunction<int(void*, OwValue*, int32_t, OwValue*)>("TVMFFIFunctionCall");
    static auto* const release = TvmFunction<int(void*)>("TVMFFIObjectDecRef");
    const OwSpan text{name.data(), name.size()};
    void* function = nullptr;
    OwValue result{};
    if (find(&text, &function) != 0 || !function ||
        call(function, args.data(), int32_t(args.size()), &result) != 0)
      throw Refusal{"RuntimeError", std::string(name) + " failed"};
    release(function);
    if (result.kind >= kFirstObject) release(reinterpret_cast<void*>(result.v_int));
    return result;
  }

  [[noreturn]] void RefuseKind() const { throw WrongType(param_, "got a value of another kind"); }

  int64_t Payload(const OwValue& given, int wanted_kind) const {
    if (given.kind != wanted_kind) RefuseKind();
    return given.v_int;
  }

  double ReadFloat(const OwValue& given) const {
    return given.kind == OW_VALUE_FLOAT ? given.v_float : double(Payload(given, OW_VALUE_INT));
  }

  DType ReadDType(const OwValue& given) const {
    const int64_t payload = Payload(given, kDataType);
    OwDataType dtype;
    std::memcpy(&dtype, &payload, sizeof dtype);
    return FromDLPack(dtype);
  }

  // A small string lies inside `given`, which lasts as long as the call.
  Value ReadString(const OwValue& given) const {
    if (given.kind == kSmallString) return Value::Span(Value::kString, &given.v_int, given.zero);
    if (given.kind == kStringObject) return FromSpan(Value::kString, Contents<OwSpan>(given));
    const char* const text = reinterpret_cast<const char*>(Payload(given, kRawString));
    return FromSpan(Value::kString, {text, std::strlen(text)});
  }

  void ReadItem(const OwValue& given, int64_t& item) const {
    item = Payload(given, param_.kind == Kind::kBools ? OW_VALUE_BOOL : OW_VALUE_INT);
  }
  void ReadItem(const OwValue& given, OwSpan& item) const {
    const Value text = ReadString(*arena_.Copy(given));
    item = {text.text, size_t(text.size)};
  }
  void ReadItem(const OwValue& given, double& item) const { item = ReadFloat(given); }
  void ReadItem(const OwValue& given, Tensor& item) const {
    if (given.kind == OW_VALUE_NONE && param_.optional_items) return item.SetAbsent();
    if (given.kind != kTensorObject && given.kind != OW_VALUE_TENSOR) RefuseKind();
    const OwTensor& view =
        given.kind == kTensorObject ? Contents<OwTensor>(given) : *given.v_tensor;
    if (view.ndim > OW_MAX_RANK) throw WrongValue(param_, "has too many dimensions");
    item.Set(view);
  }

  template <class T>
  Value ReadList(const OwValue& given, Value::Tag tag) {
    if (given.kind != kArrayObject) throw WrongType(param_, "got no list");
    const int64_t count = CallGlobal("ffi.ArraySize", {given}).v_int;
    T* const items = arena_.Array<T>(count);
    for (int64_t i = 0; i < count; ++i) {
      const OwValue index{OW_VALUE_INT, 0, {i}};
      ReadItem(CallGlobal("ffi.ArrayGetItem", {given, index}), items[i]);
    }
    return Value::Span(tag, items, count);
  }

  const Param& param_;
  Arena& arena_;
};

}  // namespace opwright::tvm

#endif  // OPWRIGHT_DETAIL_TVM_FFI_ARGUMENTS_H_
