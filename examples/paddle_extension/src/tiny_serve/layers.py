import paddle

from tiny_serve.ops import squared_relu


class FeedForward(paddle.nn.Layer):
    def __init__(self, width):
        super().__init__()
        self.up = paddle.nn.Linear(width, 4 * width)
        self.down = paddle.nn.Linear(4 * width, width)

    def forward(self, x):
        return self.down(squared_relu(self.up(x)))
