"""The ledger: its tables, migrations, named queries and value types."""
