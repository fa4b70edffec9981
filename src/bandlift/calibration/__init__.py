"""White references, charts and profiles: what a photo itself says of its sensor."""
