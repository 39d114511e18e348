"""Ops in those parts of torch that most programs never import: DTensor, fx and AOTInductor."""
