"""The default photo method: brightness times a shape, from a mixture of heavy-tailed shapes.

`prior` has the parameters, and `fitting` learns them. `posterior` recovers a spectrum exactly, and
`lookup` and `cells` interpolate its answers for speed. `model` chooses among those three.
"""
