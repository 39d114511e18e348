#include "helper.h"

// Thread block clusters came with sm_90.
__global__ void __cluster_dims__(4) WriteRanks(int* ranks) {
  ranks[blockIdx.x] = __clusterRelativeBlockRank();
}

std::vector<paddle::Tensor> ClusterRanks(const paddle::Tensor& like) {
  const auto stream = like.stream();
  paddle::Tensor ranks = paddle::empty({8}, paddle::DataType::INT32, like.place());
  WriteRanks<<<8, 1, 0, stream>>>(ranks.data<int>());
  return {ranks};
}

std::vector<std::vector<int64_t>> RanksShape(const std::vector<int64_t>&) { return {{8}}; }
std::vector<paddle::DataType> RanksType(paddle::DataType) { return {paddle::DataType::INT32}; }

PD_BUILD_STATIC_OP(cluster_ranks)
    .Inputs({"Like"})
    .Outputs({"Ranks"})
    .SetKernelFn(PD_KERNEL(ClusterRanks))
    .SetInferShapeFn(PD_INFER_SHAPE(RanksShape))
    .SetInferDtypeFn(PD_INFER_DTYPE(RanksType));
