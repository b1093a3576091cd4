"""The built-in columns, each a `Converter`. Importing one imports no back end."""
