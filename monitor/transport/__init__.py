"""Bytes in, bytes out. A transport knows no record type."""
