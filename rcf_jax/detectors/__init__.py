"""Statistics that score users and rows by how suspect they look."""
