"""Reading a traced program, and running it with changes."""
