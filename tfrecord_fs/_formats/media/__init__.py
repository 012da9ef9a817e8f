"""Recognises pictures, sounds and text from their bytes."""
