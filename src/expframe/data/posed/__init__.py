"""Images with their cameras and depth: readers, and the geometry between two of them."""
