"""Libraries of models and tokenizers."""
