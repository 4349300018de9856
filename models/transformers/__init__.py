"""Transformers as the Hugging Face Hub publishes them. `loading.py` reads one, and `families/` has the models."""
