// The values of an exported call, and the declaration's expressions over them.
#ifndef OPWRIGHT_DETAIL_TVM_FFI_VALUES_H_
#define OPWRIGHT_DETAIL_TVM_FFI_VALUES_H_

#include <opwright/abi.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <string>
#include <vector>

namespace ow::tvm {

struct Refusal {
  const char* kind;  // the name of a Python exception
  std::string message;
};

struct Value {
  enum Tag { kAbsent, kInt, kReal, kText, kList, kTensor };

  static Value Int(int64_t number) { return {kInt, number, double(number), {}, {}, {}}; }
  static Value Real(double number) { return {kReal, 0, number, {}, {}, {}}; }
  static Value Text(std::string text) { return {kText, 0, 0, std::move(text), {}, {}}; }
  static Value List(std::vector<Value> items) { return {kList, 0, 0, {}, std::move(items), {}}; }
  static Value Bits(uint64_t bits) {
    Value value = Real(0);
    return std::memcpy(&value.real, &bits, sizeof bits), value;
  }

  explicit operator bool() const { return real != 0 || !text.empty() || !items.empty(); }
  bool operator==(const Value& other) const {
    const bool exact = tag != kInt || other.tag != kInt || integer == other.integer;
    return exact && real == other.real && text == other.text && items == other.items;
  }
  bool operator<(const Value& other) const {
    return tag == kInt && other.tag == kInt ? integer < other.integer : real < other.real;
  }

  Tag tag = kAbsent;
  int64_t integer = 0;
  double real = 0;
  std::string text;
  std::vector<Value> items;
  OwTensor tensor{};
};

// As opwright.schema.model.Expr. A name's value is its slot.
struct Expression {
  std::string_view op;
  Value value;
  std::vector<Expression> args;
};

[[noreturn]] inline void Undefined(const char* why) {
  throw Refusal{"ValueError", std::string("a size or condition has no value: ") + why};
}

inline size_t Position(int64_t index, size_t length) {
  if (index < -int64_t(length) || index >= int64_t(length)) Undefined("an index is out of range");
  return size_t(index < 0 ? index + int64_t(length) : index);
}

inline Value Arithmetic(std::string_view op, const Value& left, const Value& right) {
  const bool divides = op == "/" || op == "//" || op == "%" || op == "cdiv";
  if (divides && right.real == 0) Undefined("it divides by zero");
  if (op == "/" || left.tag == Value::kReal || right.tag == Value::kReal) {
    const double a = left.real, b = right.real;
    return Value::Real(op == "+"    ? a + b
                       : op == "-"  ? a - b
                       : op == "*"  ? a * b
                       : op == "/"  ? a / b
                       : op == "**" ? std::pow(a, b)
                       : op == "%"  ? a - std::floor(a / b) * b
                       : op == "//" ? std::floor(a / b)
                                    : std::ceil(a / b));
  }
  __extension__ using Wide = __int128;
  const Wide a = left.integer, b = right.integer;
  const auto fits = [](Wide number) {
    return number == int64_t(number) ? number : (Undefined("it does not fit in 64 bits"), 0);
  };
  const auto floor = [](Wide n, Wide d) { return n / d - (n % d != 0 && (n < 0) != (d < 0)); };
  if ((op == "**" || op == "<<" || op == ">>") && (b < 0 || b > 63))
    Undefined("an exponent or shift must be from 0 to 63");
  Wide power = 1;
  for (Wide i = 0; op == "**" && i < b; ++i) power = fits(power * a);
  return Value::Int(int64_t(fits(op == "+"      ? a + b
                                 : op == "-"    ? a - b
                                 : op == "*"    ? a * b
                                 : op == "//"   ? floor(a, b)
                                 : op == "%"    ? a - floor(a, b) * b
                                 : op == "cdiv" ? -floor(-a, b)
                                 : op == "&"    ? a & b
                                 : op == "|"    ? a | b
                                 : op == "<<"   ? a * (Wide(1) << b)
                                 : op == ">>"   ? a >> b
                                                : power)));
}

inline Value Slice(const std::vector<Value>& items, const Value& from, const Value& to,
                   int64_t step) {
  if (step == 0) Undefined("a slice has a step of zero");
  const int64_t size = int64_t(items.size()), low = step < 0 ? -1 : 0, high = size + low;
  const auto bound = [&](const Value& given, int64_t usual) {
    return given.tag ? std::clamp(given.integer + (given.integer < 0 ? size : 0), low, high)
                     : usual;
  };
  const int64_t end = bound(to, step < 0 ? low : high);
  Value result = Value::List({});
  step = std::clamp(step, -size - 1, size + 1);
  for (int64_t i = bound(from, step < 0 ? high : low); step < 0 ? i > end : i < end; i += step)
    result.items.push_back(items[size_t(i)]);
  return result;
}

inline Value Broadcast(const std::vector<Value>& runs) {
  std::vector<Value> sizes;
  for (const Value& run : runs) {
    if (run.items.size() > sizes.size())
      sizes.insert(sizes.begin(), run.items.size() - sizes.size(), Value::Int(1));
    auto size = sizes.end() - ptrdiff_t(run.items.size());
    for (const Value& own : run.items) {
      if (size->integer == 1) *size = own;
      if (own.integer != 1 && own.integer != size->integer) Undefined("shapes do not broadcast");
      ++size;
    }
  }
  return Value::List(sizes);
}

// Without a replacement, the axes are dropped.
inline Value Replace(const std::vector<Value>& run, const Value& axes, const Value* replacement) {
  std::vector<char> named(run.size());
  for (const Value& axis : axes.tag == Value::kList ? axes.items : std::vector<Value>{axes}) {
    if (named[Position(axis.integer, run.size())]++) Undefined("an axis is named twice");
  }
  Value result = Value::List({});
  for (size_t i = 0; i < run.size(); ++i) {
    if (!named[i] || replacement) result.items.push_back(named[i] ? *replacement : run[i]);
  }
  return result;
}

inline Value Apply(std::string_view op, const std::vector<Value>& args) {
  if (op == "list") {
    Value joined = Value::List({});
    for (const Value& part : args) {
      if (part.tag != Value::kList) joined.items.push_back(part);
      joined.items.insert(joined.items.end(), part.items.begin(), part.items.end());
    }
    return joined;
  }
  const Value &a = args.front(), &b = args[args.size() > 1];
  if (op == "==" || op == "!=") return Value::Int((a == b) == (op == "=="));
  if (op == "<" || op == "<=") return Value::Int(a < b || (op == "<=" && a == b));
  if (op == ">" || op == ">=") return Value::Int(b < a || (op == ">=" && a == b));
  if (op == "not") return Value::Int(!a);
  if (op == "in") return Value::Int(std::count(b.items.begin(), b.items.end(), a) > 0);
  if (op == "index") return a.items[Position(b.integer, a.items.size())];
  if (op == "slice") return Slice(a.items, b, args[2], args[3].tag ? args[3].integer : 1);
  if (op == "abs") return a.real < 0 ? Arithmetic("-", Value::Int(0), a) : a;
  if (op == "len") return Value::Int(int64_t(a.items.size() + a.text.size()));
  if (op == "broadcast") return Broadcast(args);
  if (op == "drop" || op == "replace")
    return Replace(a.items, b, op == "drop" ? nullptr : &args[2]);
  if (op == "stride")
    return Value::Int(a.tensor.strides[Position(b.integer, size_t(a.tensor.ndim))]);
  if (op == "aligned") {
    const Value address = Value::Int(reinterpret_cast<intptr_t>(a.tensor.data));
    return Value::Int(!Arithmetic("%", address, b) ||
                      std::count(a.tensor.shape, a.tensor.shape + a.tensor.ndim, 0));
  }
  if (op == "min" || op == "max") {
    const std::vector<Value>& all = args.size() > 1 ? args : a.items;
    if (all.empty()) Undefined("it takes the least or greatest of nothing");
    return *(op == "min" ? std::min_element(all.begin(), all.end())
                         : std::max_element(all.begin(), all.end()));
  }
  if (op != "sum" && op != "prod") return Arithmetic(op, a, b);
  Value total = Value::Int(op == "prod");
  for (const Value& item : a.items) total = Arithmetic(op == "sum" ? "+" : "*", total, item);
  return total;
}

// The result is absent if it reads a name that is.
inline Value Evaluate(const Expression& expression, const std::vector<Value>& slots) {
  const std::string_view op = expression.op;
  if (op == "const") return expression.value;
  if (op == "omitted") return {};
  if (op == "name") return slots[size_t(expression.value.integer)];
  if (op == "is_none") return Value::Int(!slots[size_t(expression.value.integer)].tag);
  std::vector<Value> args;
  for (const Expression& arg : expression.args) {
    const Value& value = args.emplace_back(Evaluate(arg, slots));
    if (!value.tag && arg.op != "omitted") return {};
    if (op == "if") return Evaluate(expression.args[value ? 1 : 2], slots);
    if (op == (value ? "or" : "and")) break;
  }
  return op == "and" || op == "or" ? args.back() : Apply(op, args);
}

}  // namespace ow::tvm

#endif  // OPWRIGHT_DETAIL_TVM_FFI_VALUES_H_
