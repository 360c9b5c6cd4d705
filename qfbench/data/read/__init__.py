"""Reading a user's table as it was saved.

`table_reader` turns a file into cells, by way of `unpack` and a module for each format. `cells`
knows what one cell's text can mean. `column_types` finds out what each column holds, which is
written down as a `recipe`, and `convert` follows it. `import` and `predict` share all of these.
"""
