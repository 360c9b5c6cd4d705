"""One trainer for any torch module. `models.on_trainer` makes a whole model of the two."""
