"""The intermediate representation (IR): the graph between a jaxpr and every file format."""
