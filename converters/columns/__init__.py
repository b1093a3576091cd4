"""The columns of the matrix: jaxcross's own, composed from records, and other projects'."""
