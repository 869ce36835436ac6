"""The operator: `render` builds objects, `decide` judges what is observed, `runtime` does the I/O."""
