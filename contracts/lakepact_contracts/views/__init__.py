"""Works out from a view's SQL which tables and columns it needs. Importing its modules loads sqlglot."""
