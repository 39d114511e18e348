square:
  args:
    x: float32[n]
  returns:
    out: float32[n]
  backward: square_grad

square_grad:
  args:
    x: float32[n]
    out_grad: float32[n]
  returns:
    x_grad: float32[n]

product:
  args:
    x: float32[n]
    y: float32[n]
  returns:
    out: float32[n]
  backward: product_grad

product_grad:
  args:
    x: float32[n]
    y: float32[n]
    out_grad: float32[n]
  returns:
    x_grad: float32[n]
    y_grad: float32[n]
