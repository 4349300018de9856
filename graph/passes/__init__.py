"""From a traced graph to a plan: differentiation, the rewrites listed in `pipeline.PASSES`, and fusion."""
