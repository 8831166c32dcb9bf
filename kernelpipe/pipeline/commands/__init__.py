"""A module for each command that needs no Prefect: settings in, a record out."""
