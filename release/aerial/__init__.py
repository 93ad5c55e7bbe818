"""Trains the model that ships, on generated scenes and on real tiles. Lengths are in metres."""
