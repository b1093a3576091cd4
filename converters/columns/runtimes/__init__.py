"""The `Runtime` records, in one module for each library."""
