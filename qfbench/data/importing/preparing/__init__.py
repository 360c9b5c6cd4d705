"""The `import` command: from what the user asks for to a prepared data set."""
