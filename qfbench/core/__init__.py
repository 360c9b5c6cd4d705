"""What every layer shares: errors, safe files, and the shapes of tables and records."""
