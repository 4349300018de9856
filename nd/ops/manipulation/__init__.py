"""Array manipulation: rearranging axes, joining, splitting and tiling."""
