"""Describes what happens in the catalog as OpenLineage events."""
