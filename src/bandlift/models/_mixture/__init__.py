"""The default photo method: brightness times a shape, from a mixture of heavy-tailed shapes."""
