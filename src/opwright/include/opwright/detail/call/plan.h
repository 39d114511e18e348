// An op's declaration in the form that a call reads. opwright/schema/plan.py has the same structs,
// with the same fields in the same order.
#ifndef OPWRIGHT_DETAIL_CALL_PLAN_H_
#define OPWRIGHT_DETAIL_CALL_PLAN_H_

#include <opwright/detail/call/expression.h>

#include <optional>
#include <string>
#include <vector>

namespace opwright {

// As opwright.schema.model.Dim and Kind.
enum class Dim { kAny, kSize, kExpr, kDynamic, kAnyRun, kRun, kSplice };
enum class Kind {
  kTensor,
  kTensors,
  kInt,
  kFloat,
  kBool,
  kStr,
  kInts,
  kFloats,
  kDType,
  kBools,
  kStrs
};

// One comma-separated part of a shape.
struct Item {
  Dim dim;
  int slot;                        // of the name, for kSize, kRun and kDynamic
  Expression expression;           // for kExpr and kSplice
  std::vector<int64_t> linear_in;  // the slots that `expression` can be solved for

  // Whether it stands for any number of axes.
  bool is_run() const { return dim == Dim::kAnyRun || dim == Dim::kRun || dim == Dim::kSplice; }
  bool is_name() const { return dim == Dim::kSize || dim == Dim::kRun; }
  bool is_expression() const { return dim == Dim::kExpr || dim == Dim::kSplice; }
};

// An argument or a result.
struct Param {
  std::string name;
  std::string text;  // its type, as it was declared
  Kind kind;
  DType dtype;        // if it is fixed
  int variable;       // otherwise the type variable; else -1
  DType index_dtype;  // likewise for the indices of a CSR matrix
  int index_variable;
  int follows;  // for `dtype[U] = T`, the variable T. Otherwise -1
  bool optional;
  bool optional_items;  // a list that may hold absent tensors
  bool compute;
  bool mut;
  bool strided;
  bool host;
  bool dynamic;
  bool csr;
  std::vector<Item> shape;
  std::optional<Expression> condition;  // under which a result is made

  bool holds_tensors() const { return kind == Kind::kTensor || kind == Kind::kTensors; }
  bool sized_by_kernel() const { return dynamic || csr; }
};

struct Requirement {
  std::string text;
  Expression test;
};

// A call has a slot for each argument, then for each result, then for each name of a size.
struct Plan {
  std::string name;
  std::vector<Param> args;
  std::vector<Param> results;
  std::vector<Requirement> require;
  std::vector<DType> combinations;  // for each combination of types, each variable's dtype
  int variable_count;
  int combination_count;
  int slot_count;
  bool infer;   // a Python function gives the results' shapes
  bool writes;  // some argument is `mut`

  const Param& ParamAt(int slot) const {
    return slot < int(args.size()) ? args[slot] : results[slot - args.size()];
  }

  DType DTypeOf(const Param& param, int combination) const {
    if (param.variable < 0) return param.dtype;
    const DType dtype = combinations[combination * variable_count + param.variable];
    return param.compute ? ComputeType(dtype) : dtype;
  }

  // Whether a `dtype[U]` attribute may be left out.
  bool DefaultFits(const Param& param, int combination) const {
    if (param.follows < 0) return true;
    return DTypeOf(param, combination) ==
           combinations[combination * variable_count + param.follows];
  }

  DType IndexDTypeOf(const Param& param, int combination) const {
    if (param.index_variable < 0) return param.index_dtype;
    return combinations[combination * variable_count + param.index_variable];
  }
};

}  // namespace opwright

#endif  // OPWRIGHT_DETAIL_CALL_PLAN_H_
