"""`StatefulHarness`, and its constructors for each library."""
