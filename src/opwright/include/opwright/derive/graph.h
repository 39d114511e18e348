// The arithmetic of one step, as a graph in which equal values are one node.
#ifndef OPWRIGHT_DERIVE_GRAPH_H_
#define OPWRIGHT_DERIVE_GRAPH_H_

#include <opwright/opcodes.h>

#include <map>
#include <tuple>
#include <vector>

namespace ow::derive {

// A node's code is one of program.h's, or one of these.
enum {
  kLiteral = 200,  // a number that is the same in every call
  kLength,         // the constant that is the length of a row
  // A product that is 0 if either factor is, even if the other is infinite or NaN. With it, the
  // branch of a `where` that was not taken adds nothing to a gradient.
  kStrongMultiply,
};

// How often a value changes.
enum Level { kFixed, kPerRow, kPerElement };

inline constexpr int kNone = -1;

inline bool IsReal(int type) { return type == OW_FLOAT32 || type == OW_FLOAT64; }

struct Node {
  int code;
  int type;
  int a = kNone;
  int b = kNone;
  int c = kNone;
  // The input that it loads, or which of the call's constants it is. For a minimum or a maximum, 1
  // means that it is half of a clamp, and for a cast, that it is a `detach`.
  int number = 0;
  double literal = 0;
  Level level = kFixed;
};

class Graph {
 public:
  int size() const { return int(nodes_.size()); }
  Node operator[](int node) const { return nodes_[node]; }

  // A load brings its level. Any other node gets that from its operands.
  int Add(Node node) {
    const Key key{node.code, node.type, node.a, node.b, node.c, node.number, node.literal};
    const auto [known, is_new] = numbers_.emplace(key, size());
    if (!is_new) return known->second;
    if (node.code != OW_LOAD) node.level = kFixed;
    for (const int operand : {node.a, node.b, node.c}) {
      if (operand != kNone && nodes_[operand].level > node.level)
        node.level = nodes_[operand].level;
    }
    if (opwright::IsRowReduction(node.code)) node.level = kPerRow;
    nodes_.push_back(node);
    return known->second;
  }

  int Literal(int type, double value) {
    return Add({kLiteral, type, kNone, kNone, kNone, 0, value});
  }
  int LiteralLike(int model, double value) { return Literal(nodes_[model].type, value); }
  bool Is(int node, double value) const {
    return nodes_[node].code == kLiteral && nodes_[node].literal == value;
  }

  int Apply(int code, int a, int b = kNone) {
    return Add({code, opwright::IsComparison(code) ? OW_BOOL : nodes_[a].type, a, b});
  }
  int Cast(int type, int a) { return nodes_[a].type == type ? a : Add({OW_CAST, type, a}); }
  int Where(int condition, int a, int b) {
    return Add({OW_WHERE, nodes_[a].type, condition, a, b});
  }
  int OrZero(int condition, int a) { return Where(condition, a, LiteralLike(a, 0)); }

  int Negated(int a) { return nodes_[a].code == OW_NEGATE ? nodes_[a].a : Apply(OW_NEGATE, a); }

  int Plus(int a, int b) {
    if (nodes_[b].code == OW_NEGATE) return Apply(OW_SUBTRACT, a, nodes_[b].a);
    if (nodes_[a].code == OW_NEGATE) return Apply(OW_SUBTRACT, b, nodes_[a].a);
    return Apply(OW_ADD, a, b);
  }

  int Times(int a, int b) {
    if (Is(a, 1) || Is(b, 1)) return Is(a, 1) ? b : a;
    return Apply(OW_MULTIPLY, a, b);
  }

  // Whether `root` is computed from each node.
  std::vector<bool> Cone(int root) const {
    std::vector<bool> inside(root + 1);
    inside[root] = true;
    for (int i = root; i >= 0; --i) {
      if (!inside[i]) continue;
      for (const int operand : {nodes_[i].a, nodes_[i].b, nodes_[i].c}) {
        if (operand != kNone) inside[operand] = true;
      }
    }
    return inside;
  }

  // How many of the nodes that `root` is computed from, itself among them, pass a test.
  template <class Test>
  int Count(int root, Test test) const {
    const std::vector<bool> inside = Cone(root);
    int count = 0;
    for (int i = 0; i <= root; ++i) count += inside[i] && test(nodes_[i]);
    return count;
  }

 private:
  using Key = std::tuple<int, int, int, int, int, int, double>;
  std::vector<Node> nodes_;
  std::map<Key, int> numbers_;
};

}  // namespace ow::derive

#endif  // OPWRIGHT_DERIVE_GRAPH_H_
