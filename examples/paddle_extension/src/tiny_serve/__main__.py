import paddle

import opwright
from tiny_serve.ops import native

x = paddle.to_tensor([-1.0, 2.0, 3.0], stop_gradient=False)
y = native.squared_relu(x)
y.sum().backward()
print(opwright.explain(native.squared_relu))
print("ops:", *native.__all__)
print("values:", y.tolist(), "gradient:", x.grad.tolist())
