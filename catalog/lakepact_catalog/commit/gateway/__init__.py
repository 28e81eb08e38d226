"""Commits to the tables that an upstream catalog owns, and keeps the catalog's mirror of those tables up to date."""
