"""The steps that any method can build on, a `Stage` per file.

Plans import these files, so each imports torch or scipy inside its function.
"""
