"""The graphs in MXNet's `-symbol.json` files."""
