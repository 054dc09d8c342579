"""Bytes in and out: files, their access and locks, CSV and records."""
