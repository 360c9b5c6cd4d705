"""A user's own table: reading it as it was saved, and turning it into a data set.

`formats` and `source` turn a file into cells, and `cells` knows what one cell's text can mean.
`columns` finds out what each column holds, which is written down as a `recipe`, and converts the
cells by it. `import` (in `preparing`) and `predict` (in `new_rows`) share all of these.
"""
