#include "generate.h"

#include "loader.h"
#include "prelude.h"

namespace opencl {
namespace {

using opwright::IsRowReduction;
using std::string, std::to_string;

class Generator {
 public:
  Generator(const Structure& structure, const Variant& variant)
      : s_(structure),
        variant_(variant),
        code_(structure.instructions),
        count_(int(structure.dtypes.size())) {
    for (const OwInstruction& instruction : code_) {
      bool varies = instruction.code == OW_LOAD && s_.roles[instruction.a] != OW_ROLE_PER_ROW;
      if (!IsRowReduction(instruction.code)) {
        for (const int operand : OperandsOf(instruction)) varies |= varies_[operand];
      }
      varies_.push_back(varies);
    }
  }

  string Kernel() {
    string parameters;
    for (int i = 0; i < count_; ++i) {
      if (s_.roles[i] != OW_ROLE_INDEX)
        parameters += string("__global ") + StoredName(s_.dtypes[i]) + "* p" + to_string(i) + ", ";
    }
    const string axes = to_string(variant_.axes);
    const string group = to_string(variant_.group);
    const string space = variant_.space_in_buffer
                             ? "__global const Space* restrict space) {\n#define s (*space)\n"
                             : "const Space s) {\n";
    return "#define GROUP " + group + "\n" + "typedef struct { long offset, step, strides[" + axes +
           "]; } Operand;\n"
           "typedef struct { long rows, length, count, extent, step, pieces, shape[" +
           axes + "]; Operand of[" + to_string(count_) + "]; long constants[" +
           to_string(s_.constants + 1) +
           "]; } Space;\n"
           "__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))\n"
           "void step_(" +
           parameters + "__global long* fault, " + space + "const long lane = get_local_id(0);\n" +
           Body() + "}\n";
  }

 private:
  string Body() const {
    switch (s_.kind) {
      case OW_MAP: return ForEachElement(Stores());
      case OW_ROWS: return Rows();
      case OW_SUM_TO: return Reduction(OW_ADD);
      case OW_MAX_TO: return Reduction(OW_MAXIMUM);
      case OW_MIN_TO: return Reduction(OW_MINIMUM);
      case OW_GATHER:
      case OW_SCATTER:
      case OW_SCATTER_ADD: return ForEachElement(Indexed());
      case OW_CUMSUM: return Cumsum();
      case OW_LARGEST:
      case OW_SMALLEST: return TopK();
    }
    throw Failure{string("it has no code for ow::") + opwright::KindName(s_.kind)};
  }

  int Wide(int type) const {
    if (!IsReal(type)) return OW_INT64;
    return variant_.has_double ? OW_FLOAT64 : OW_FLOAT32;
  }

  // Defines o<i>, where that row of each operand starts.
  string Offsets(const string& row) const {
    string text = "long rest = " + row + ";\n";
    for (int i = 0; i < count_; ++i)
      text += "long o" + to_string(i) + " = s.of[" + to_string(i) + "].offset;\n";
    for (int axis = variant_.axes - 1; axis >= 0; --axis) {
      const string size = "s.shape[" + to_string(axis) + "]";
      text += "if (rest) {\nconst long outer = rest < " + size + " ? 0 : rest / " + size +
              ", at = rest - outer * " + size + ";\n";
      for (int i = 0; i < count_; ++i)
        text += "o" + to_string(i) + " += at * s.of[" + to_string(i) + "].strides[" +
                to_string(axis) + "];\n";
      text += "rest = outer;\n}\n";
    }
    return text;
  }

  string At(int operand, const string& column = "c") const {
    const string start = "o" + to_string(operand);
    if (s_.roles[operand] == OW_ROLE_PER_ROW) return start;
    const bool unit = variant_.contiguous && s_.roles[operand] == OW_ROLE_TENSOR;
    return start + " + " + column + (unit ? "" : " * s.of[" + to_string(operand) + "].step");
  }

  string Define(int number) const {
    const OwInstruction& instruction = code_[number];
    return string("const ") + TypeName(instruction.type) + " v" + to_string(number) + " = " +
           (instruction.code == OW_LOAD ? Load(s_, instruction.a, At(instruction.a))
                                        : Expression(instruction)) +
           ";\n";
  }

  // Defines, at the column c, what these values need and what changes along the row.
  string Cone(const std::vector<int>& values) const {
    std::vector<bool> needed(code_.size());
    for (const int value : values) needed[value] = true;
    for (int i = int(code_.size()) - 1; i >= 0; --i) {
      if (!needed[i] || !varies_[i]) continue;
      for (const int operand : OperandsOf(code_[i])) needed[operand] = true;
    }
    string text;
    for (size_t i = 0; i < code_.size(); ++i) {
      if (needed[i] && varies_[i]) text += Define(int(i));
    }
    return text;
  }

  // Defines what is the same along the row.
  string Uniforms() const {
    string text;
    for (size_t i = 0; i < code_.size(); ++i) {
      const OwInstruction& instruction = code_[i];
      if (varies_[i] || instruction.code == OW_STORE) continue;
      if (!IsRowReduction(instruction.code)) {
        text += Define(int(i));
        continue;
      }
      if (opwright::IsRowSearch(instruction.code)) {
        text += Search(int(i));
        continue;
      }
      const int fold = instruction.code == OW_ROW_SUM   ? OW_ADD
                       : instruction.code == OW_ROW_MAX ? OW_MAXIMUM
                                                        : OW_MINIMUM;
      const string total = "t" + to_string(i);
      text += StartTotal(total, fold, instruction.type) + FoldRow(total, fold, instruction.a) +
              FoldGroup(total, fold, instruction.type) + "const " + TypeName(instruction.type) +
              " v" + to_string(i) + " = " + total + ";\n";
    }
    return text;
  }

  // Each item finds the best of its own elements, and the first that equals the group's wins.
  string Search(int number) const {
    const int value = code_[number].a;
    const int type = code_[value].type;
    const int fold = code_[number].code == OW_ROW_ARGMAX ? OW_MAXIMUM : OW_MINIMUM;
    const string own = "own" + to_string(number);
    const string best = "best" + to_string(number);
    const string place = "v" + to_string(number);
    const auto beats_own = [&](const string& other) {
      return "(" + own + " == " + own + " && (" + other + " != " + other + " || " + other +
             (fold == OW_MAXIMUM ? " > " : " < ") + own + "))";
    };
    const string v = "v" + to_string(value);
    return StartTotal(own, fold, type) + StartTotal(place, OW_MINIMUM, OW_INT64) +
           "for (long c = lane; c < s.length; c += GROUP) {\n" + Cone({value}) + "if (" + place +
           " == LONG_MAX || " + beats_own(v) + ") " + own + " = " + v + ", " + place +
           " = c;\n}\n" + TypeName(type) + " " + best + " = " + own + ";\n" +
           FoldGroup(best, fold, type) + "if " + beats_own(best) + " " + place + " = LONG_MAX;\n" +
           FoldGroup(place, OW_MINIMUM, OW_INT64) + "if (s.length == 0) " + place + " = -1;\n";
  }

  // Nothing reads these, so they are computed along with what is stored.
  std::vector<int> WithRequirements(std::vector<int> values) const {
    for (size_t i = 0; i < code_.size(); ++i) {
      if (code_[i].code == OW_REQUIRE) values.push_back(int(i));
    }
    return values;
  }

  string Stores(bool per_row = false) const {
    std::vector<int> values;
    string text;
    for (const OwInstruction& instruction : code_) {
      if (instruction.code != OW_STORE || (s_.roles[instruction.a] == OW_ROLE_PER_ROW) != per_row)
        continue;
      values.push_back(instruction.b);
      text += Store(s_, instruction.a, At(instruction.a), "v" + to_string(instruction.b));
    }
    return Cone(WithRequirements(values)) + text;
  }

  int TotalType(int fold, int type) const { return fold == OW_ADD ? Wide(type) : type; }

  string StartTotal(const string& total, int fold, int type) const {
    return TypeName(TotalType(fold, type)) + (" " + total) + " = " + Neutral(fold, type) + ";\n";
  }

  // Folds this item's share of the row into `total`. Each short block has a total of its own, so
  // that long sums stay accurate. A single item keeps several, which become one vector.
  string FoldRow(const string& total, int fold, int value) const {
    const int own = code_[value].type;
    const int type = s_.kind == OW_ROWS ? own : TotalType(fold, own);
    const string ways = variant_.group == 1 ? "32" : "1";
    const string name = TypeName(type);
    const string v = "v" + to_string(value);
    const string take =
        Cone(WithRequirements({value})) + "part[w] = " + Fold(fold, type, "part[w]", v) + ";\n";
    const string each = "#pragma unroll\nfor (int w = 0; w < " + ways + "; ++w) ";
    return "for (long first = lane; first < s.length; first += 128 * " + ways + " * GROUP) {\n" +
           "const long end = min(first + 128 * " + ways + " * GROUP, s.length);\n" + name +
           " part[" + ways + "];\n" + each + "part[w] = " + Neutral(fold, type) + ";\n" +
           "long at = first;\nfor (; at + " + ways + " <= end; at += " + ways + " * GROUP) {\n" +
           each + "{\nconst long c = at + w;\n" + take + "}\n}\n" +
           "for (long c = at; c < end; ++c) {\nconst int w = 0;\n" + take + "}\n" +
           "#pragma unroll\nfor (int w = " + ways + " - 1; w > 0; --w) part[w / 8 ? w - 8 : 0] = " +
           Fold(fold, type, "part[w / 8 ? w - 8 : 0]", "part[w]") + ";\n" + total + " = " +
           Fold(fold, TotalType(fold, type), total, "part[0]") + ";\n}\n";
  }

  // Gives every item of the group the whole total.
  string FoldGroup(const string& total, int fold, int type) const {
    if (variant_.group == 1) return "";
    const string all = total + "_all";
    const string wait = "barrier(CLK_LOCAL_MEM_FENCE);\n";
    return "__local " + (TypeName(TotalType(fold, type)) + (" " + all)) + "[GROUP];\n" + all +
           "[lane] = " + total + ";\n" + wait +
           "for (int half_ = GROUP / 2; half_ > 0; half_ /= 2) {\nif (lane < half_) " + all +
           "[lane] = " + Fold(fold, TotalType(fold, type), all + "[lane]", all + "[lane + half_]") +
           ";\n" + wait + "}\n" + total + " = " + all + "[0];\n";
  }

  string ForEachElement(const string& body) const {
    const string piece = to_string(PieceLength(variant_.group));
    return "const long item = get_global_id(0), row = s.rows == 1 ? item >= s.pieces : s.pieces == "
           "1 ? item : item / s.pieces;\n"
           "if (row >= s.rows) return;\n" +
           Offsets("row") + Uniforms() + "const long first = (item - row * s.pieces) * " + piece +
           ", end = min(first + " + piece + ", s.length);\n" +
           "for (long c = first; c < end; ++c) {\n" + body + "}\n";
  }

  string Rows() const {
    return Offsets("get_group_id(0)") + Uniforms() +
           (variant_.group > 1 ? "barrier(CLK_GLOBAL_MEM_FENCE);\n" : "") +
           "for (long c = lane; c < s.length; c += GROUP) {\n" + Stores() +
           "}\nif (lane == 0) {\n" + Stores(true) + "}\n";
  }

  // A group finds one total, over `count` rows. `pieces` is the length if each column has its own.
  string Reduction(int fold) const {
    const int value = code_.back().b;
    const int type = code_[value].type;
    return "const long kept = get_group_id(0) / s.pieces, column = get_group_id(0) - kept * "
           "s.pieces;\n" +
           Uniforms() + StartTotal("total", fold, type) +
           "if (s.of[0].step) {\nfor (long row = lane; row < s.count; row += GROUP) {\n" +
           Offsets("kept * s.count + row") + "const long c = column;\n" +
           Cone(WithRequirements({value})) +
           "total = " + Fold(fold, TotalType(fold, type), "total", "v" + to_string(value)) +
           ";\n}\n" + "} else {\nfor (long row = 0; row < s.count; ++row) {\n" +
           Offsets("kept * s.count + row") + FoldRow("total", fold, value) + "}\n}\n" +
           FoldGroup("total", fold, type) + "if (lane == 0) {\n" +
           Offsets("kept * max(s.count, 1L)") +
           Store(s_, 0, "o0 + column * s.of[0].step", "total") + "}\n";
  }

  string Indexed() const {
    string check = "const long index = " + Load(s_, 2, At(2)) + ";\n";
    if (s_.roles[2] == OW_ROLE_SKIPPING)
      check += "if (index < 0) {\n" + (s_.kind == OW_GATHER ? BitsAt(0, At(0)) + " = 0;\n" : "") +
               "continue;\n}\n";
    check += "if (index < 0 || index >= s.extent) {\nfault[0] = " + to_string(kBadIndex) +
             ", fault[1] = index, fault[2] = s.extent;\ncontinue;\n}\n";
    if (s_.kind == OW_GATHER) return check + Move(At(0), 1, At(1) + " + index * s.step");
    if (s_.kind == OW_SCATTER) return check + Move(At(0) + " + index * s.step", 1, At(1));
    const int type = LoadedType(s_.dtypes[0]);
    const string name = TypeName(type);
    const string bits = UnsignedName(ItemSize(s_.dtypes[0]));
    return check + "const " + name + " value = " + Load(s_, 1, At(1)) + ";\n" +
           "volatile __global " + bits + "* const to = (volatile __global " + bits + "*)(p0 + " +
           At(0) + " + index * s.step);\n" + "for (" + bits +
           " seen = *to, before = ~seen; seen != before;) {\nbefore = seen;\nseen = " +
           (bits == "ulong" ? "atom" : "atomic") + "_cmpxchg(to, before, as_" + bits + "(" +
           Fold(OW_ADD, type, "as_" + name + "(before)", "value") + "));\n}\n";
  }

  // An element of an operand that has the first output's dtype, as an unsigned integer.
  string BitsAt(int operand, const string& at) const {
    return string("((__global ") + UnsignedName(ItemSize(s_.dtypes[0])) + "*)p" +
           to_string(operand) + ")[" + at + "]";
  }

  // Copies an element's bits from an operand to the first output.
  string Move(const string& to, int operand, const string& from) const {
    return BitsAt(0, to) + " = " + BitsAt(operand, from) + ";\n";
  }

  string OwnRow() const {
    return "if (get_global_id(0) >= s.rows) return;\n" + Offsets("get_global_id(0)");
  }

  string Cumsum() const {
    const int type = LoadedType(s_.dtypes[1]);
    return OwnRow() + StartTotal("total", OW_ADD, type) +
           "for (long c = 0; c < s.length; ++c) {\ntotal = " +
           Fold(OW_ADD, Wide(type), "total", Load(s_, 1, At(1))) + ";\n" +
           Store(s_, 0, At(0), "total") + "}\n";
  }

  // The indices are a heap with the last in order on top, until they are sorted in place.
  string TopK() const {
    const int type = LoadedType(s_.dtypes[2]);
    const string x = Load(s_, 2, At(2, "(i)"));
    const string bits = type == OW_FLOAT64 ? "as_long(" : "as_int(";
    const string key =
        IsReal(type) ? "sort_key(" + bits + x + "), " + bits + "fabs(" + x + ")), isnan(" + x + "))"
                     : "(long)" + x;
    return "#define KEY(i) (" + string(s_.kind == OW_LARGEST ? "~" : "") + key +
           ")\n#define HEAP(i) p1[" + At(1, "(i)") + "]\n" +
           "#define AFTER(i, j) (KEY(i) > KEY(j) || (KEY(i) == KEY(j) && (i) > (j)))\n" + OwnRow() +
           R"(
const long k = s.extent;
for (long i = 0; i < k; ++i) HEAP(i) = i;
for (long turn = -(k / 2); turn < s.length - 1; ++turn) {
  long at = 0, size = k, moving;
  if (turn < 0) {
    moving = HEAP(at = -turn - 1);
  } else if (turn < s.length - k) {
    const long top = HEAP(0);
    if (!AFTER(top, turn + k)) continue;
    moving = turn + k;
  } else {
    size = s.length - 1 - turn;
    moving = HEAP(size), HEAP(size) = HEAP(0);
  }
  for (long child; (child = 2 * at + 1) < size; at = child) {
    long below = HEAP(child);
    const long other = child + 1 < size ? HEAP(child + 1) : below;
    if (AFTER(other, below)) below = other, ++child;
    if (!AFTER(below, moving)) break;
    HEAP(at) = below;
  }
  HEAP(at) = moving;
}
for (long c = 0; c < k; ++c) )" +
           Move(At(0), 2, At(2, "(long)HEAP(c)"));
  }

  const Structure& s_;
  const Variant& variant_;
  const std::vector<OwInstruction>& code_;
  const int count_;
  std::vector<bool> varies_;  // whether each value changes along a row
};

}  // namespace

string Generate(const Structure& structure, const Variant& variant) {
  const string kernel = Generator(structure, variant).Kernel();
  const auto has = [&](const char* word) { return kernel.find(word) != string::npos; };
  if (has("double") && !variant.has_double)
    throw Failure{"it computes in float64, which this OpenCL device does not have. Use float32."};
  string text = has("double") ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "";
  if (has("atom_cmpxchg")) text += "#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable\n";
  for (const Helper& helper : kHelpers) {
    if (has(helper.name)) text += helper.code;
  }
  return text + kernel;
}

}  // namespace opencl
