"""From a traced graph to a plan: differentiation, simplification, fusion and lowering."""
