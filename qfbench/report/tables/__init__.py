"""The tables of our runs, and one module for each format that they are written in."""
