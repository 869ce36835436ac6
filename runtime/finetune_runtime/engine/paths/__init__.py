"""The ways that a micro-batch can take through the model. `engine.ladder` chooses among them."""
