"""Plans and applies a folder of contracts, signatures, subscriptions and triggers."""
