"""The stages as plain functions: paths and settings in, paths and records out."""
