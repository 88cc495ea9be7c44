"""Makes several calls of `preprocess` at once, on threads or in an event loop."""
