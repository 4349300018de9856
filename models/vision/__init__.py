"""Ready-made models. Their attribute names and the order of their children are MXNet's, so its weights fit."""
