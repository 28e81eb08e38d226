"""Generates draft contracts from tables and from dbt projects."""
