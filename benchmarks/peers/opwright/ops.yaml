scale:
  args:
    x: float32[n]
    alpha: float
  returns:
    out: float32[n]
