"""The worker processes around the engine: how they are started, and the driver's socket to them."""
