"""Starts and watches the processes of one run. Start reading at job.py."""
