// An op as a function of TVM-FFI's C ABI. Its caller passes the arguments, then the tensors for the
// results. They are checked against the declaration, as opwright's own runtime checks them.
#ifndef OPWRIGHT_DETAIL_TVM_FFI_H_
#define OPWRIGHT_DETAIL_TVM_FFI_H_

#include <opwright/detail/tvm_ffi/host.h>

#include <utility>

#define OW_TVM_FUNCTION(name)                                             \
  extern "C" __attribute__((visibility("default"))) int __tvm_ffi_##name( \
      void*, const OwValue* args, int32_t count, OwValue* result)

namespace ow::tvm {

// As opwright.schema.model.Kind.
enum class Kind { kTensor, kTensors, kInt, kFloat, kBool, kStr, kInts, kFloats, kDType };

struct Item {
  int is_run;
  Expression size;  // "omitted" for any
};

struct Param {
  const char *name, *text;
  Kind kind;
  bool optional, mut, strided, host;
  Value usual;
  std::vector<OwDataType> dtypes;  // for each combination of types
  std::vector<Item> shape;
  Expression condition;
};

struct Condition {
  const char* text;
  Expression test;
};

struct Op {
  const char* name;
  int combinations;
  std::vector<Param> args, results;
  std::vector<Condition> require;
  size_t slots;
  std::vector<Candidate> candidates;  // best first
};

class Call {
 public:
  explicit Call(const Op& op) : op_(op), slots_(op.slots) {}

  void Run(const OwValue* given, size_t count, OwValue* returned) {
    std::string names;
    size_t wanted = 0;
    ForEach([&](const Param& param, Value&, bool is_result) {
      wanted += !is_result || HoldsTensors(param);
    });
    if (count != wanted) {
      ForEach([&](const Param& param, Value&, bool is_result) {
        if (!is_result || HoldsTensors(param))
          names += (names.empty() ? "" : ", ") + std::string(param.name);
      });
      throw Refusal{"TypeError", "it takes (" + names + "), got " + std::to_string(count) +
                                     " values. None stands for a default."};
    }
    ForEach([&](const Param& param, Value& slot, bool is_result) {
      if (!is_result || HoldsTensors(param)) slot = Read(param, *given++, is_result);
    });
    const int combination = Combination();
    CheckShapes();
    const OwDevice device = CheckMemory();
    std::vector<OwValue> values;
    ForEach([&](const Param& param, Value& slot, bool) {
      if (param.kind != Kind::kDType) values.push_back(Pack(param, slot));
    });
    Host(device, combination, values).Run(op_.candidates);
    for (size_t i = 0; i < op_.results.size(); ++i) {
      if (!HoldsTensors(op_.results[i])) *returned = values[values.size() - op_.results.size() + i];
    }
  }

 private:
  // TVM-FFI's numbers for what is not in abi.h. An object's contents follow its header.
  enum {
    kDataType = 5,
    kRawStr = 8,
    kSmallStr = 11,
    kFirstObject = 64,
    kStr = 65,
    kShape = 69,
    kTensor = 70,
    kArray = 71
  };
  template <class T>
  static const T& Inside(const OwValue& object) {
    return *reinterpret_cast<const T*>(object.v_int + 24);
  }

  struct Given {
    const Param* param;
    OwTensor* tensor;
    bool written, matched;
  };

  static bool HoldsTensors(const Param& param) { return param.kind <= Kind::kTensors; }

  template <class Visit>
  void ForEach(Visit visit) {
    Value* slot = slots_.data();
    for (const Param& arg : op_.args) visit(arg, *slot++, false);
    for (const Param& result : op_.results) visit(result, *slot++, true);
  }

  [[noreturn]] static void Refuse(const Param& param, const std::string& what,
                                  const char* kind = "ValueError") {
    throw Refusal{kind, "'" + std::string(param.name) + "', declared " + param.text + ", " + what};
  }

  static OwValue Global(std::string_view name, std::vector<OwValue> args) {
    static auto* const get =
        Find<int(const OwSpan*, void**)>("libtvm_ffi.so", "TVMFFIFunctionGetGlobal");
    static auto* const call =
        Find<int(void*, OwValue*, int32_t, OwValue*)>("libtvm_ffi.so", "TVMFFIFunctionCall");
    static auto* const release = Find<int(void*)>("libtvm_ffi.so", "TVMFFIObjectDecRef");
    const OwSpan text{name.data(), name.size()};
    void* function = nullptr;
    OwValue result{};
    if (get(&text, &function) || !function ||
        call(function, args.data(), int32_t(args.size()), &result))
      throw Refusal{"RuntimeError", std::string(name) + " failed"};
    release(function);
    if (result.kind >= kFirstObject)
      release(reinterpret_cast<void*>(result.v_int));  // the array keeps it
    return result;
  }

  Value ReadOne(const Param& param, Kind kind, const OwValue& given) {
    const int type = given.kind;
    if (kind == Kind::kTensor && (type == OW_VALUE_TENSOR || type == kTensor)) {
      Value value;
      OwTensor& tensor = value.tensor = type == kTensor ? Inside<OwTensor>(given) : *given.v_tensor;
      if (tensor.ndim > OW_MAX_RANK) Refuse(param, "has too many dimensions");
      tensor.data = static_cast<char*>(tensor.data) + tensor.byte_offset, tensor.byte_offset = 0;
      if (!tensor.strides) {
        tensor.strides = Room<int64_t>(size_t(tensor.ndim));
        for (int64_t axis = tensor.ndim, step = 1; axis--; step *= tensor.shape[axis])
          tensor.strides[axis] = step;
      }
      return value.tag = Value::kTensor, value;
    }
    if (kind == Kind::kFloat && (type == OW_VALUE_FLOAT || type == OW_VALUE_INT))
      return Value::Real(type == OW_VALUE_INT ? double(given.v_int) : given.v_float);
    if ((kind == Kind::kInt && type == OW_VALUE_INT) ||
        (kind == Kind::kBool && type == OW_VALUE_BOOL) ||
        (kind == Kind::kDType && type == kDataType))
      return Value::Int(given.v_int);
    if (kind == Kind::kStr && type == kRawStr)
      return Value::Text(reinterpret_cast<const char*>(given.v_int));
    if (kind == Kind::kStr && type == kSmallStr)
      return Value::Text({reinterpret_cast<const char*>(&given.v_int), given.zero});
    if (kind == Kind::kStr && type == kStr)
      return Value::Text(
          {static_cast<const char*>(Inside<OwSpan>(given).data), Inside<OwSpan>(given).size});
    Refuse(param, "got a value of another kind", "TypeError");
  }

  Value Read(const Param& param, const OwValue& given, bool is_result) {
    if (given.kind == OW_VALUE_NONE && (param.optional || is_result)) return {};
    if (given.kind == OW_VALUE_NONE && param.usual.tag) return param.usual;
    const Kind item = param.kind == Kind::kTensors  ? Kind::kTensor
                      : param.kind == Kind::kInts   ? Kind::kInt
                      : param.kind == Kind::kFloats ? Kind::kFloat
                                                    : param.kind;
    Value value = item == param.kind ? ReadOne(param, item, given) : Value::List({});
    if (item == Kind::kInt && item != param.kind && given.kind == kShape) {
      const OwSpan& sizes = Inside<OwSpan>(given);
      for (size_t i = 0; i < sizes.size; ++i)
        value.items.push_back(Value::Int(static_cast<const int64_t*>(sizes.data)[i]));
    } else if (item != param.kind) {
      if (given.kind != kArray) Refuse(param, "got no list", "TypeError");
      OwValue index{OW_VALUE_INT, 0, {0}};
      for (const int64_t size = Global("ffi.ArraySize", {given}).v_int; index.v_int < size;
           ++index.v_int)
        value.items.push_back(ReadOne(param, item, Global("ffi.ArrayGetItem", {given, index})));
    }
    return value;
  }

  int Combination() {
    std::vector<char> fits(size_t(op_.combinations), true);
    const auto narrow = [&](const Param& param, const void* dtype) {
      for (size_t i = 0; i < fits.size(); ++i)
        fits[i] &= !std::memcmp(&param.dtypes[i], dtype, sizeof(OwDataType));
      if (!std::count(fits.begin(), fits.end(), true))
        Refuse(param, "has a dtype that is not declared, or does not go with the others",
               "TypeError");
    };
    ForEach([&](const Param& param, Value& slot, bool is_result) {
      if (param.kind == Kind::kDType && slot.tag == Value::kInt) narrow(param, &slot.integer);
      for (size_t i = 0; param.kind == Kind::kTensors && i < slot.items.size(); ++i)
        tensors_.push_back({&param, &slot.items[i].tensor, is_result || param.mut, false});
      if (slot.tag == Value::kTensor)
        tensors_.push_back({&param, &slot.tensor, is_result || param.mut, false});
    });
    for (const Given& one : tensors_) narrow(*one.param, &one.tensor->dtype);
    return int(std::find(fits.begin(), fits.end(), true) - fits.begin());
  }

  // Binds the names that are still open, and checks all that has a value. False while two runs are
  // open.
  bool Match(const Given& given) {
    const OwTensor& tensor = *given.tensor;
    const auto refuse = [&] {
      std::string sizes;
      for (int i = 0; i < tensor.ndim; ++i)
        sizes += (i ? ", " : "") + std::to_string(tensor.shape[i]);
      Refuse(*given.param, "does not fit the other arguments with the shape [" + sizes + "]");
    };
    int64_t spare = tensor.ndim, open = 0;
    std::vector<int64_t> lengths;
    for (const Item& item : given.param->shape) {
      const Value run = item.is_run ? Evaluate(item.size, slots_) : Value();
      lengths.push_back(!item.is_run ? 1 : run.tag ? int64_t(run.items.size()) : -1);
      lengths.back() < 0 ? ++open : spare -= lengths.back();
    }
    if (open > 1) return false;
    if (spare < 0 || (spare && !open)) refuse();
    const int64_t *size = tensor.shape, *length = lengths.data();
    for (const Item& item : given.param->shape) {
      Value actual = item.is_run ? Value::List({}) : Value::Int(*size++);
      for (int64_t i = 0; item.is_run && i < (*length < 0 ? spare : *length); ++i)
        actual.items.push_back(Value::Int(*size++));
      ++length;
      const Value wanted = Evaluate(item.size, slots_);
      if (wanted.tag && !(wanted == actual)) refuse();
      if (!wanted.tag && item.size.op == "name" &&
          size_t(item.size.value.integer) >= op_.args.size())
        slots_[size_t(item.size.value.integer)] = std::move(actual);
    }
    return true;
  }

  void CheckShapes() {
    for (bool progress = true; std::exchange(progress, false);) {
      for (Given& one : tensors_) progress |= !one.matched && (one.matched = Match(one));
    }
    for (const Given& one : tensors_) Match(one);  // every name now has its value
    for (const Condition& condition : op_.require) {
      if (const Value holds = Evaluate(condition.test, slots_); holds.tag && !holds)
        throw Refusal{"ValueError",
                      "it requires " + std::string(condition.text) + ", which is false"};
    }
    ForEach([&](const Param& param, Value& slot, bool is_result) {
      if (is_result && HoldsTensors(param) &&
          bool(Evaluate(param.condition, slots_)) != bool(slot.tag))
        Refuse(param, slot.tag ? "must be None with these arguments"
                               : "needs a tensor to be written into");
    });
  }

  // A contiguous tensor's bytes, or -1.
  static int64_t Bytes(const OwTensor& tensor) {
    if (std::count(tensor.shape, tensor.shape + tensor.ndim, 0)) return 0;
    int64_t count = 1;
    for (int axis = tensor.ndim; axis--; count *= tensor.shape[axis]) {
      if (tensor.shape[axis] != 1 && tensor.strides[axis] != count) return -1;
    }
    return count * tensor.dtype.bits / 8;
  }

  OwDevice CheckMemory() const {
    const OwDevice* device = nullptr;
    for (const Given& one : tensors_) {
      const OwTensor& tensor = *one.tensor;
      const intptr_t address = reinterpret_cast<intptr_t>(tensor.data);
      const int64_t bytes = Bytes(tensor),
                    unit = tensor.dtype.bits / (tensor.dtype.code == 5 ? 16 : 8);
      if ((bytes < 0 && !one.param->strided) || (bytes && address % unit))
        Refuse(*one.param, "must be contiguous and aligned. Pass a copy.");
      if (!one.param->host && !device) device = &tensor.device;
      if (one.param->host ? tensor.device.type != OW_DEVICE_CPU
                          : std::memcmp(device, &tensor.device, sizeof *device))
        Refuse(*one.param, "is on the wrong device. Move it.");
      for (const Given& other : tensors_) {
        const intptr_t start = reinterpret_cast<intptr_t>(other.tensor->data);
        if (one.written && &other != &one && bytes > 0 && Bytes(*other.tensor) > 0 &&
            address < start + Bytes(*other.tensor) && start < address + bytes)
          Refuse(*one.param,
                 "is written, and shares memory with '" + std::string(other.param->name) + "'");
      }
    }
    return device ? *device : OwDevice{OW_DEVICE_CPU, 0};
  }

  template <class T>
  T* Room(size_t count) {
    return reinterpret_cast<T*>(room_.emplace_back(count * sizeof(T) / 8 + 1).data());
  }

  template <class T>
  const OwSpan* Gather(const Value& list, T Value::* field) {
    T* const items = Room<T>(list.items.size());
    for (size_t i = 0; i < list.items.size(); ++i) items[i] = list.items[i].*field;
    return &(*Room<OwSpan>(1) = {items, list.items.size()});
  }

  OwValue Pack(const Param& param, const Value& value) {
    constexpr int32_t kKinds[] = {OW_VALUE_TENSOR, OW_VALUE_TENSORS, OW_VALUE_INT,
                                  OW_VALUE_FLOAT,  OW_VALUE_BOOL,    OW_VALUE_STRING,
                                  OW_VALUE_INTS,   OW_VALUE_FLOATS};
    OwValue packed{};
    if (!value.tag && (param.optional || HoldsTensors(param))) return packed;
    switch (packed.kind = kKinds[int(param.kind)]) {
      case OW_VALUE_TENSOR: packed.v_tensor = &value.tensor; break;
      case OW_VALUE_TENSORS: packed.v_span = Gather(value, &Value::tensor); break;
      case OW_VALUE_INTS: packed.v_span = Gather(value, &Value::integer); break;
      case OW_VALUE_FLOATS: packed.v_span = Gather(value, &Value::real); break;
      case OW_VALUE_STRING:
        packed.v_span = &(*Room<OwSpan>(1) = {value.text.data(), value.text.size()});
        break;
      case OW_VALUE_FLOAT: packed.v_float = value.real; break;
      default: packed.v_int = value.integer;
    }
    return packed;
  }

  const Op& op_;
  std::vector<Value> slots_;  // the arguments, the results, then the named sizes
  std::vector<Given> tensors_;
  std::vector<std::vector<int64_t>> room_;
};

inline int Run(const Op& op, const OwValue* args, int32_t count, OwValue* result) {
  Refusal refusal{"MemoryError", "there is no memory"};
  try {
    return Call(op).Run(args, size_t(count), result), 0;
  } catch (const Refusal& thrown) {
    refusal = thrown;
  } catch (const std::bad_alloc&) {
    // `refusal` says so.
  }
  Find<void(const char*, const char*)>("libtvm_ffi.so", "TVMFFIErrorSetRaisedFromCStr")(
      refusal.kind, (op.name + (": " + refusal.message)).c_str());
  return -1;
}

}  // namespace ow::tvm

#endif  // OPWRIGHT_DETAIL_TVM_FFI_H_
