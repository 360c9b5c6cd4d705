"""A model that a config names as "package.module:Class": finding it, and wrapping it."""
