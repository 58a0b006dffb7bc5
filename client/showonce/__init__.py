"""The showonce client."""
