"""Clients for the catalogs that a warehouse can stand in front of."""
