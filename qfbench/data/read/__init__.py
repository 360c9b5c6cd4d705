"""Reading a user's table as it was saved.

`source` turns a file into cells, and `cells` knows what one cell's text can mean. `column_types`
finds out what each column holds, which is written down as a `recipe`, and `convert` follows it.
`import` and `predict` share all of these.
"""
