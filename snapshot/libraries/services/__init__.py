"""Libraries that run work, fetch data or report progress."""
