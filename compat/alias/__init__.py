"""The `mxnet` alias: its module tree, and what makes `import` find it."""
