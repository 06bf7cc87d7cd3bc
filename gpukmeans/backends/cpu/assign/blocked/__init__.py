"""The screen over blocks of neighboring rows."""
