where:
  types:
    T: [float32, float64]
  args:
    x: T[...]
    y: T[...] = None
  returns:
    text: host uint8[?n]

calls:
  returns:
    count: int

context:
  args:
    x: float32[n]
    hint: host int64[] = None
    fail: bool = False
  returns:
    stream: int
    scratch: int

fill:
  args:
    x: mut float32[n]
    threads: int = 128

newer:
  args:
    x: float32[n]
