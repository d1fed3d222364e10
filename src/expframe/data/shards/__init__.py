"""Data sets that are packed into large files, on a disk or in an object store."""
