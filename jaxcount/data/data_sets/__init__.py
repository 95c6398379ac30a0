"""Readers for public datasets, in their published layouts.

Each reader has a function `read_cameras(directory, split)`. It returns the cameras in `directory`, or an empty list if
`directory` has another layout. Only a reader whose splits share one directory uses `split`; None selects all splits.
"""
