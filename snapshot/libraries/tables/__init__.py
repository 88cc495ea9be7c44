"""Libraries of tables and queries."""
