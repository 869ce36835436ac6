"""Reading users' files, and the order that rows are trained in."""
