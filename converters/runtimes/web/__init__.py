"""The JavaScript that runs files in Node and in a browser, and the Python that starts it."""
