"""The operators and argument checks that all the other chapters are written in."""
