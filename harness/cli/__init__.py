"""The command line. `commands.py` lists the commands."""
