"""Parses the command line and prints results. Start reading at main.py."""
