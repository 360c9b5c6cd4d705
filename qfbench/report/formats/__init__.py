"""One module for each way of writing results out. Each escapes the text that it is given."""
