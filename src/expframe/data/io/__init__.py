"""Finding, reading and writing the files of data sets."""
