"""A user's own table: reading it as it was saved, and turning it into a data set.

`formats` turns a file into cells. `survey` finds out what each column holds, `decide` writes that
down as a `recipe`, and `convert` applies the recipe. `import` and `predict` share all of these.
"""
