"""Makes the package take its native parts from the folder that this file is copied to."""

import importlib.machinery
import os
import sys


class _NativeParts:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "tf_sparseconv._native":
            return None
        return importlib.machinery.PathFinder.find_spec(name, [os.path.dirname(__file__)])


sys.meta_path.insert(0, _NativeParts)
