"""The ways that a micro-batch can take through the model. `engine.selection` chooses among them."""
