"""Reading what is stored: versions, blocks, epochs, batches and bundles."""
