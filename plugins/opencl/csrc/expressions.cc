#include "expressions.h"

#include "loader.h"

namespace opencl {
namespace {

using std::string, std::to_string;

enum { kInt, kUnsigned, kFloat, kBFloat = 4, kBool = 6, kE4M3 = 10, kE5M2 = 12 };  // DLPack's codes

bool IsHalf(OwDataType dtype) { return dtype.code == kFloat && dtype.bits == 16; }

// Signed overflow is undefined, and programs wrap around.
string Wrapping(int type, const string& a, const char* sign, const string& b) {
  if (IsReal(type)) return "(" + a + sign + b + ")";
  const string name = TypeName(type);
  return "(" + name + ")((u" + name + ")" + a + sign + "(u" + name + ")" + b + ")";
}

}  // namespace

Structure::Structure(const OwProgram& p)
    : kind(p.kind),
      outputs(p.output_count),
      constants(p.constant_count),
      instructions(p.instructions, p.instructions + p.instruction_count) {
  for (int i = 0; i < p.operand_count; ++i)
    dtypes.push_back(p.operands[i].dtype), roles.push_back(p.operands[i].role);
}

const char* TypeName(int type) {
  static const char* const kNames[] = {"bool", "int", "long", "float", "double"};
  return kNames[type];
}

const char* StoredName(OwDataType dtype) {
  static const char* const kIntegers[2][4] = {{"char", "short", "int", "long"},
                                              {"uchar", "ushort", "uint", "ulong"}};
  if (dtype.code == kFloat)
    return dtype.bits == 16 ? "half" : dtype.bits == 32 ? "float" : "double";
  return kIntegers[dtype.code != kInt][__builtin_ctz(dtype.bits / 8)];
}

int LoadedType(OwDataType dtype) {
  if (dtype.code == kBool) return OW_BOOL;
  if (dtype.code <= kUnsigned) return dtype.bits + dtype.code > 32 ? OW_INT64 : OW_INT32;
  return dtype.bits == 64 ? OW_FLOAT64 : OW_FLOAT32;
}

string Load(const Structure& structure, int operand, const string& at) {
  const OwDataType dtype = structure.dtypes[operand];
  const string base = "p" + to_string(operand), element = base + "[" + at + "]";
  if (structure.roles[operand] == OW_ROLE_INDEX) return "(" + at + ")";
  if (IsHalf(dtype)) return "vload_half(0, " + base + " + (" + at + "))";
  switch (dtype.code) {
    case kBFloat: return "as_float((uint)" + element + " << 16)";
    case kE4M3: return "from_eight(" + element + ", 3)";
    case kE5M2: return "from_eight(" + element + ", 2)";
    default: return string("(") + TypeName(LoadedType(dtype)) + ")" + element;
  }
}

string Store(const Structure& structure, int operand, const string& at, const string& given) {
  const OwDataType dtype = structure.dtypes[operand];
  const string base = "p" + to_string(operand), to = base + "[" + at + "] = ";
  const string value = string("(") + TypeName(LoadedType(dtype)) + ")(" + given + ")";
  if (IsHalf(dtype)) return "vstore_half_rte(" + value + ", 0, " + base + " + (" + at + "));\n";
  switch (dtype.code) {
    case kBFloat: return to + "to_bfloat(" + value + ");\n";
    case kE4M3: return to + "to_eight(" + value + ", 3);\n";
    case kE5M2: return to + "to_eight(" + value + ", 2);\n";
    default: return to + value + ";\n";
  }
}

std::vector<int> OperandsOf(const OwInstruction& one) {
  if (one.code == OW_LOAD || one.code == OW_CONSTANT) return {};
  if (one.code == OW_STORE) return {one.b};
  if (one.code == OW_WHERE) return {one.a, one.b, one.c};
  if (one.code >= OW_ADD && one.code <= OW_RANDOM) return {one.a, one.b};
  return {one.a};
}

string Fold(int code, int type, const string& a, const string& b) {
  if (code == OW_ADD) return Wrapping(type, a, " + ", b);
  const string unordered = IsReal(type) ? " || " + a + " != " + a : "";
  return "(" + a + (code == OW_MAXIMUM ? " > " : " < ") + b + unordered + " ? " + a + " : " + b +
         ")";
}

string Neutral(int code, int type) {
  if (code == OW_ADD) return "0";
  if (IsReal(type)) return code == OW_MAXIMUM ? "-INFINITY" : "INFINITY";
  return string(type == OW_INT64 ? "LONG" : "INT") + (code == OW_MAXIMUM ? "_MIN" : "_MAX");
}

string Expression(const OwInstruction& one) {
  const string a = "v" + to_string(one.a), b = "v" + to_string(one.b), type = TypeName(one.type);
  const auto call = [&](const char* function) { return function + ("(" + a + ")"); };
  switch (one.code) {
    case OW_CONSTANT:
      return (IsReal(one.type) ? "as_" + type : "") + "((" +
             (one.type == OW_FLOAT32 ? "int" : "long") + ")s.constants[" + to_string(one.a) + "])";
    case OW_CAST: return "(" + type + ")" + a;
    case OW_WHERE: return a + " ? " + b + " : v" + to_string(one.c);
    case OW_ADD:
    case OW_MINIMUM:
    case OW_MAXIMUM: return Fold(one.code, one.type, a, b);
    case OW_SUBTRACT: return Wrapping(one.type, a, " - ", b);
    case OW_MULTIPLY: return Wrapping(one.type, a, " * ", b);
    case OW_DIVIDE: return a + " / " + b;
    case OW_POW: return "pow(" + a + ", " + b + ")";
    case OW_FLOOR_DIVIDE: return "FLOOR_DIVIDE(" + a + ", " + b + ", u" + type + ")";
    case OW_MODULO: return "MODULO(" + a + ", " + b + ")";
    case OW_AND: return a + " & " + b;
    case OW_OR: return a + " | " + b;
    case OW_XOR: return a + " ^ " + b;
    case OW_SHIFT_LEFT: return Wrapping(one.type, a, " << ", b);  // OpenCL uses a count's low bits
    case OW_SHIFT_RIGHT: return a + " >> " + b;
    case OW_EQUAL: return a + " == " + b;
    case OW_LESS: return a + " < " + b;
    case OW_LESS_EQUAL: return a + " <= " + b;
    case OW_RANDOM: return "threefry(" + a + ", " + b + ")";
    case OW_NOT: return (one.type == OW_BOOL ? "!" : "~") + a;
    case OW_NEGATE: return IsReal(one.type) ? "-" + a : Wrapping(one.type, "0", " - ", a);
    case OW_ABS:
      return IsReal(one.type) ? call("fabs")
                              : a + " < 0 ? " + Wrapping(one.type, "0", " - ", a) + " : " + a;
    case OW_FLOOR: return call("floor");
    case OW_CEIL: return call("ceil");
    case OW_ROUND: return call("rint");
    case OW_SQRT: return call("sqrt");
    case OW_RSQRT: return "1 / " + call("sqrt");
    case OW_AS_FLOAT16: return call("through_half");
    case OW_AS_BFLOAT16: return "as_float((uint)" + call("to_bfloat") + " << 16)";
    case OW_AS_FLOAT8_E4M3FN: return "from_eight(to_eight(" + a + ", 3), 3)";
    case OW_AS_FLOAT8_E5M2: return "from_eight(to_eight(" + a + ", 2), 2)";
    case OW_EXP: return call("exp");
    case OW_LOG_E: return call("log");
    case OW_TANH: return call("tanh");
    case OW_ERF: return call("erf");
    case OW_SIN: return call("sin");
    case OW_COS: return call("cos");
    case OW_EXPM1: return call("expm1");
    case OW_LOG1P: return call("log1p");
    case OW_SIGMOID: return "1 / (1 + exp(-" + a + "))";
  }
  throw Failure{"a program has the instruction " + to_string(one.code) +
                ", which is newer than the plugin. Upgrade opwright-opencl."};
}

}  // namespace opencl
