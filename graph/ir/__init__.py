"""What a graph is made of, how it reads as text, and how it is lowered as it stands."""
