"""The backward pass over the tape, and the public ways to ask for gradients."""
