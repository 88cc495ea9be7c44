"""The local copy: blocks that are downloaded or unpacked once, and the reading of single entries from them."""
