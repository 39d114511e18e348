#include <opwright/derive/rules/algebra.h>

#include <algorithm>

namespace ow::derive {
namespace {

using Monomial = std::map<int, int>;            // the power of each node
using Polynomial = std::map<Monomial, double>;  // the coefficient of each monomial

constexpr size_t kMostTerms = 64;  // a larger value stays a variable

Polynomial Variable(int node) { return {{{{node, 1}}, 1.0}}; }

void AddTerm(Polynomial& sum, const Monomial& monomial, double coefficient) {
  if ((sum[monomial] += coefficient) == 0) sum.erase(monomial);
}

Polynomial Sum(Polynomial a, const Polynomial& b, double sign) {
  for (const auto& [monomial, coefficient] : b) AddTerm(a, monomial, sign * coefficient);
  return a;
}

Polynomial Product(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [first, first_coefficient] : a) {
    for (const auto& [second, second_coefficient] : b) {
      Monomial both = first;
      for (const auto& [node, power] : second) {
        if ((both[node] += power) == 0) both.erase(node);
      }
      AddTerm(product, both, first_coefficient * second_coefficient);
    }
  }
  return product;
}

// Of a polynomial that has one term.
Polynomial Reciprocal(const Polynomial& term) {
  Monomial monomial = term.begin()->first;
  for (auto& [node, power] : monomial) power = -power;
  return {{monomial, 1 / term.begin()->second}};
}

int Length(Step& step, int type) {
  return step.graph.Add({kLength, type, kNone, kNone, kNone, step.length_constant});
}

int NodeOf(Graph& graph, int type, const Monomial& monomial, double coefficient) {
  int product = graph.Literal(type, coefficient == -1 ? 1 : coefficient);
  for (const auto& [node, power] : monomial) {
    for (int i = 0; i < power; ++i) product = graph.Times(product, node);
    for (int i = 0; i < -power; ++i) product = graph.Apply(OW_DIVIDE, product, node);
  }
  return coefficient == -1 ? graph.Negated(product) : product;
}

class Expander {
 public:
  explicit Expander(Step& step) : step_(step), graph_(step.graph) {}

  void Define(int node, const Polynomial& value) { known_[node] = value; }

  Polynomial operator()(int node) {
    if (!known_.count(node)) {
      const Polynomial expanded = Expand(node);
      known_[node] = expanded.size() > kMostTerms ? Variable(node) : expanded;
    }
    return known_[node];
  }

 private:
  Polynomial Expand(int number) {
    Expander& expand = *this;
    const Node node = graph_[number];
    switch (node.code) {
      case kLiteral: return node.literal == 0 ? Polynomial{} : Polynomial{{{}, node.literal}};
      case OW_ADD: return Sum(expand(node.a), expand(node.b), 1);
      case OW_SUBTRACT: return Sum(expand(node.a), expand(node.b), -1);
      case OW_NEGATE: return Sum({}, expand(node.a), -1);
      case OW_MULTIPLY:
      case kStrongMultiply: return Product(expand(node.a), expand(node.b));
      case OW_DIVIDE: {
        const Polynomial divisor = expand(node.b);
        return Product(expand(node.a),
                       Reciprocal(divisor.size() == 1 ? divisor : Variable(node.b)));
      }
      case OW_ROW_SUM: return OverRow(expand(node.a), node.type);
      default: return Variable(number);
    }
  }

  // In each term, the factors that are the same along the row move out of the sum.
  Polynomial OverRow(const Polynomial& summand, int type) {
    Polynomial sum;
    for (const auto& [monomial, coefficient] : summand) {
      Monomial inside;
      Monomial outside;
      for (const auto& [node, power] : monomial)
        (graph_[node].level == kPerElement ? inside : outside)[node] = power;
      const int total = SumOverRow(step_, NodeOf(graph_, type, inside, 1));
      sum = Sum(sum, Product({{outside, coefficient}}, Variable(total)), 1);
    }
    return sum;
  }

  Step& step_;
  Graph& graph_;
  std::map<int, Polynomial> known_;
};

// The factors that all the terms have are multiplied in once.
int NodeOf(Graph& graph, int type, const Polynomial& polynomial) {
  Monomial shared = polynomial.begin()->first;
  for (const auto& [monomial, coefficient] : polynomial) {
    for (auto& [node, power] : shared)
      power = std::max(0, std::min(power, monomial.count(node) ? monomial.at(node) : 0));
  }
  int sum = kNone;
  for (const auto& [monomial, coefficient] : Product(polynomial, Reciprocal({{shared, 1.0}}))) {
    const int term = NodeOf(graph, type, monomial, coefficient);
    sum = sum == kNone ? term : graph.Plus(sum, term);
  }
  return graph.Times(NodeOf(graph, type, shared, 1), sum);
}

}  // namespace

int SumOverRow(Step& step, int node) {
  Graph& graph = step.graph;
  if (graph[node].code == OW_NEGATE) return graph.Negated(SumOverRow(step, graph[node].a));
  if (graph[node].level != kPerElement) return graph.Times(node, Length(step, graph[node].type));
  return graph.Apply(OW_ROW_SUM, node);
}

bool Cancels(Step& step, int node, const std::map<int, int>& stored) {
  Expander expand(step);
  for (const auto& [computed, loaded] : stored) expand.Define(loaded, expand(computed));
  return expand(node).empty();
}

int WithoutCancellingTerms(Step& step, int sum) {
  Graph& graph = step.graph;
  const Node node = graph[sum];
  if (node.code == OW_NEGATE) return graph.Negated(WithoutCancellingTerms(step, node.a));
  if (node.code != OW_ROW_SUM) return sum;
  if (graph[node.a].code != OW_ADD && graph[node.a].code != OW_SUBTRACT) return sum;
  const Polynomial polynomial = Expander(step)(sum);
  return polynomial.size() == 1 ? NodeOf(graph, node.type, polynomial) : sum;
}

bool LoadsOnly(const Graph& graph, int node, int stored, const std::vector<int>& given) {
  const std::vector<bool> cone = graph.Cone(node);
  for (int i = 0; i <= node; ++i) {
    const bool is_given = i == stored || std::count(given.begin(), given.end(), i);
    if (cone[i] && graph[i].code == OW_LOAD && !is_given) return false;
  }
  return true;
}

int InTermsOf(Step& step, int node, int result, int stored, const std::vector<int>& given) {
  Graph& graph = step.graph;
  // The result must be one row times what is the same along it. That row is then a known quotient.
  const Polynomial definition = Expander(step)(result);
  if (definition.size() != 1) return kNone;
  Expander expand(step);
  int row = kNone;
  for (const auto& [factor, power] : definition.begin()->first) {
    if (graph[factor].level != kPerElement) {
      expand.Define(factor, Variable(factor));
    } else if (row == kNone && power == 1) {
      row = factor;
    } else {
      return kNone;
    }
  }
  if (row == kNone) return kNone;
  expand.Define(row, Product(Variable(stored), Product(Variable(row), Reciprocal(definition))));

  const Polynomial polynomial = expand(node);
  if (polynomial.empty()) return kNone;
  const int rewritten = NodeOf(graph, graph[node].type, polynomial);
  // The factor that was divided by may be 0, so none of it may be left.
  const auto is_quotient = [](const Node& part) { return part.code == OW_DIVIDE; };
  if (graph.Count(rewritten, is_quotient) > 0) return kNone;
  return LoadsOnly(graph, rewritten, stored, given) ? rewritten : kNone;
}

}  // namespace ow::derive
