csr_add:
  doc: Add two sparse matrices. The result has an entry wherever either has one, even if they cancel.
  types: &types
    T: [float32, float64]
    I: [int64, int32]
  args:
    x: csr[I] T[m, n]
    y: csr[I] T[m, n]
  returns:
    out: csr[I] T[m, n]
  backward: csr_add_grad

csr_add_grad:
  types: *types
  args:
    x: csr[I] T[m, n]
    y: csr[I] T[m, n]
    out_grad: csr[I] T[m, n]
  returns:
    x_grad: csr[I] T[m, n]
    y_grad: csr[I] T[m, n]

csr_matmul:
  doc: Multiply a sparse matrix by a dense one.
  types: *types
  args:
    a: csr[I] T[m, k]
    b: T[k, n]
  returns:
    out: T[m, n]
  backward: csr_matmul_grad

csr_matmul_grad:
  types: *types
  args:
    a: csr[I] T[m, k]
    b: T[k, n]
    out_grad: T[m, n]
  returns:
    a_grad: csr[I] T[m, k]
    b_grad: T[k, n]
