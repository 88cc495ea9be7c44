"""The arithmetic of orders and shares. It is permanent; docs/format.md defines it."""
