"""Applying a trained network: to one scan, to one file, and to many files."""
