"""Works out which entries of its tables a map-style dataset reads for one index, so that those can be its item."""
