"""One package per framework. Neither knows the other."""
