#include "call/declaration.h"

namespace opwright {
namespace {

int IntField(PyObject* object, const char* field) { return int(AsInt(Attribute(object, field))); }

template <class Read>
auto ListField(PyObject* object, const char* field, Read read) {
  std::vector<decltype(read(object))> list;
  ForEachItem(Attribute(object, field), [&](PyObject* item) { list.push_back(read(item)); });
  return list;
}

Expression ReadExpression(PyObject* lowered) {
  const std::string name = AsString(Attribute(lowered, "operation"));
  const std::optional<Operation> operation = OperationNamed(name);
  if (!operation) Raise(PyExc_SystemError, "unknown operation '%s'", name.c_str());
  Expression expression;
  expression.operation = *operation;
  const Ref value = Attribute(lowered, "value");
  if (PyUnicode_Check(value.get())) {
    expression.text = AsString(value);
  } else if (PyFloat_Check(value.get())) {
    expression.constant = Value::Float(PyFloat_AsDouble(value));
  } else {
    expression.constant = Value::Int(AsInt(value));
  }
  expression.operands = ListField(lowered, "operands", &ReadExpression);
  return expression;
}

Item ReadItem(PyObject* lowered) {
  Item item;
  item.dim = Dim(IntField(lowered, "dim"));
  item.slot = IntField(lowered, "slot");
  if (item.is_expression()) item.expression = ReadExpression(Attribute(lowered, "expression"));
  item.linear_in = ListField(lowered, "linear_in", &AsInt);
  return item;
}

Param ReadParam(PyObject* lowered) {
  Param param;
  param.name = AsString(Attribute(lowered, "name"));
  param.text = AsString(Attribute(lowered, "text"));
  param.kind = Kind(IntField(lowered, "kind"));
  param.dtype = DType(IntField(lowered, "dtype"));
  param.variable = IntField(lowered, "variable");
  param.index_dtype = DType(IntField(lowered, "index_dtype"));
  param.index_variable = IntField(lowered, "index_variable");
  param.follows = IntField(lowered, "follows");
  param.optional = IntField(lowered, "optional");
  param.optional_items = IntField(lowered, "optional_items");
  param.compute = IntField(lowered, "compute");
  param.mut = IntField(lowered, "mut");
  param.strided = IntField(lowered, "strided");
  param.host = IntField(lowered, "host");
  param.dynamic = IntField(lowered, "dynamic");
  param.csr = IntField(lowered, "csr");
  param.shape = ListField(lowered, "shape", &ReadItem);
  const Ref condition = Attribute(lowered, "condition");
  if (condition.get() != Py_None) param.condition = ReadExpression(condition);
  return param;
}

Requirement ReadRequirement(PyObject* lowered) {
  return {AsString(Attribute(lowered, "text")), ReadExpression(Attribute(lowered, "test"))};
}

}  // namespace

Plan ReadPlan(PyObject* lowered) {
  Plan plan;
  plan.name = AsString(Attribute(lowered, "name"));
  plan.args = ListField(lowered, "args", &ReadParam);
  plan.results = ListField(lowered, "results", &ReadParam);
  plan.require = ListField(lowered, "require", &ReadRequirement);
  plan.combinations =
      ListField(lowered, "combinations", [](PyObject* dtype) { return DType(AsInt(dtype)); });
  plan.variable_count = IntField(lowered, "variable_count");
  plan.combination_count = IntField(lowered, "combination_count");
  plan.slot_count = IntField(lowered, "slot_count");
  plan.infer = IntField(lowered, "infer");
  plan.writes = IntField(lowered, "writes");
  return plan;
}

Signature::Signature(PyObject* written, const Plan& plan)
    : name(Ref::Own(PyUnicode_FromString(plan.name.c_str()))),
      text(Attribute(written, "signature")),
      out_keyword(Attribute(written, "out_keyword")),
      positional_count(IntField(written, "positional_count")),
      elementwise(IntField(written, "elementwise")),
      ignores_shapes(IntField(written, "ignores_shapes")),
      defaults(plan.args.size()) {
  ForEachItem(Attribute(written, "keywords"), [&](PyObject* pair) {
    PyObject* keyword;
    int place;
    Check(PyArg_ParseTuple(pair, "Ui", &keyword, &place));
    keywords.push_back({Ref::Borrow(keyword), place});
  });
  ForEachItem(Attribute(written, "defaults"), [&](PyObject* pair) {
    int slot;
    PyObject* value;
    Check(PyArg_ParseTuple(pair, "iO", &slot, &value));
    defaults[slot] = Ref::Borrow(value);
  });
  for (const Param& result : plan.results)
    result_subjects.push_back(Format("%U: '%s'", name.get(), result.name.c_str()));
}

}  // namespace opwright
