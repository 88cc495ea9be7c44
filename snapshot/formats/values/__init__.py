"""One value to bytes and back, exactly."""
