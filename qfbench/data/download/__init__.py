"""Preparing a data set from its card: fetching, checking and splitting its files."""
