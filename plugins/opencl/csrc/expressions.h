// The OpenCL C for a recorded program's values, loads and stores.
#pragma once

#include <opwright/program.h>

#include <string>
#include <vector>

namespace opencl {

// All of a recorded program that decides its code.
struct Structure {
  explicit Structure(const OwProgram& program);

  int kind, outputs, constants;
  std::vector<OwDataType> dtypes;
  std::vector<int> roles;
  std::vector<OwInstruction> instructions;
};

inline bool IsReal(int type) { return type >= OW_FLOAT32; }

const char* TypeName(int type);
const char* StoredName(OwDataType dtype);
int LoadedType(OwDataType dtype);

// Operand i is at p<i>, and its offset `at` counts elements.
std::string Load(const Structure& structure, int operand, const std::string& at);
std::string Store(const Structure& structure, int operand, const std::string& at,
                  const std::string& value);

// The instructions that one reads.
std::vector<int> OperandsOf(const OwInstruction& instruction);

// Any instruction but a load, a store or a reduction. Instruction n is the variable v<n>.
std::string Expression(const OwInstruction& instruction);

// `code` is OW_ADD, OW_MAXIMUM or OW_MINIMUM.
std::string Fold(int code, int type, const std::string& a, const std::string& b);
std::string Neutral(int code, int type);

}  // namespace opencl
