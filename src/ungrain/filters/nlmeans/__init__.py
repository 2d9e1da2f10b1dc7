"""NL-means: each pixel becomes a mean of the pixels near it, weighted by how alike their surroundings are."""
