"""The names of the ways to store a cube, apart from their code so that --help stays quick."""

STORAGES = ("float32", "float64", "uint16", "compressed", "uint16-compressed")
