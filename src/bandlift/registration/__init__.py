"""Finding, applying and inverting a mapping between two images. It works on plain arrays."""
