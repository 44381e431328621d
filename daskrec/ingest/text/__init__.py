"""Delimited text: bytes (streams), cut into blocks (records), parsed (parsing) in the dialect of the first lines."""
