"""Where code and settings come from: the user's files, installed packages, the environment."""
