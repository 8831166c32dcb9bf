"""The lifted space: explicit feature maps, distances in it, and whether it exists."""
