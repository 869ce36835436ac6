"""Ray Train workers around the engine, and the driver's line to them."""
