"""Arrays from and to other libraries, files and text."""
