"""Subscriptions, Triggers and the folders that declare them: their YAML files and their storage."""
