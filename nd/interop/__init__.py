"""Arrays from and to other libraries, and as text."""
