"""OpenML's tasks and suites: their names, the server's answers, and preparing a task."""
