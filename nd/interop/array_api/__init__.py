"""The Array API standard's signatures and defaults, over the functions of `nd/ops`."""
