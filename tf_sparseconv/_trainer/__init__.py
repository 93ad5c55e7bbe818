"""`sc.Model`, and what it does otherwise than Keras's."""

from .model import Functional, Model, Sequential

__all__ = ["Functional", "Model", "Sequential"]
