"""The tasks, for a row with state. Each task of the same name hands such a row over to here."""
