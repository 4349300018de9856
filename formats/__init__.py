"""Implementation: models as files."""
