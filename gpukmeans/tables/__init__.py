"""Tables with columns of several kinds: type inference, encoding and profiles."""
