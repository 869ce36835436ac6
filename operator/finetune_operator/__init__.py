"""The operator: `render` builds objects, `decide` chooses what to do, `controller` does the I/O."""
