import torch

import fast_act
import opwright

x = torch.tensor([-1.0, 2.0, 3.0], requires_grad=True)
y = fast_act.squared_relu(x)
y.sum().backward()
print(opwright.explain(fast_act.squared_relu))
print("values:", y.tolist(), "gradient:", x.grad.tolist())
