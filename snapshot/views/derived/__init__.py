"""Views that are made from other views."""
