"""One attempt on the network."""
