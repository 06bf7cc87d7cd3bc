"""Where the arithmetic happens. Every backend gives the same bits."""
