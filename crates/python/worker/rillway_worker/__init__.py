"""Calls PySpark programs' functions for the server, with the conversions that Spark makes."""
