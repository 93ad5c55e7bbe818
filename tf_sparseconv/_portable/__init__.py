"""Rewrites a traced model without our ops, as a SavedModel of stock ops or as an ONNX file.

Each operation's portable form is written once, in `sets`, `maps`, `arithmetic` and `attention`,
over the few array functions of `arrays.Arrays`. docs/architecture.md says how the parts fit.
"""
